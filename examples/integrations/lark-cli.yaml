# Lark (Feishu), with each user's own sign-in. The Helm value lark.enabled=true installs an Integration like
# this one together with Lark's skills, so apply this file only to manage it yourself.
apiVersion: skillberth.dev/v1alpha1
kind: Integration
metadata:
  name: lark-cli
spec:
  command: lark-cli
  image: localhost/skillberth/lark-cli-broker:0.1.0
  credentials: {provider: lark}
  env:
    LARKSUITE_CLI_NO_UPDATE_NOTIFIER: "1"
    LARKSUITE_CLI_NO_SKILLS_NOTIFIER: "1"
    LARKSUITE_CLI_REMOTE_META: "off"
  policy:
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
