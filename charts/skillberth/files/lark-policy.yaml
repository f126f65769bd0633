# The default policy of lark-cli. The Helm value lark.policy replaces its fields one by one.
# The broker answers `auth status`, `auth check` and `auth login` itself.
allow:
  - --version
  - --help
  - help
  - schema
  - skills
  - whoami
  - api GET
  - api get
  - approval
  - attendance
  - base
  - calendar
  - contact
  - docs
  - drive
  - event
  - im
  - mail
  - markdown
  - mindnotes
  - minutes
  - note
  - okr
  - sheets
  - slides
  - task
  - vc
  - whiteboard
  - wiki
# These stay refused if `allow` is widened. `apps` hands out Git tokens and reads any local path.
deny: [config, profile, update, apps, auth logout, api POST, api PUT, api PATCH, api DELETE]
# lark-cli 1.0.14 gives --jq no environment. Should a later one do so, `env` and `$ENV` would show the token.
denyFlags: [--profile, --debug, "--jq=*env*", "-q=*env*"]
timeout: 120s
callsPerMinute: 120
