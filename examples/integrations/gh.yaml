# GitHub's CLI, with each user's own token. For one shared token, replace perUser with
#   secretRef: {name: gh}
# and run: kubectl -n skillberth create secret generic gh --from-literal=token=...
# For GitHub Enterprise, set GH_HOST in env, rename GH_TOKEN to GH_ENTERPRISE_TOKEN, and put your host
# in place of github\.com below.
apiVersion: skillberth.dev/v1alpha1
kind: Integration
metadata:
  name: gh
spec:
  command: gh
  image: localhost/skillberth/gh-broker:0.1.0
  credentials:
    provider: secret
    perUser: true
    env: {GH_TOKEN: token}
  env:
    GH_NO_UPDATE_NOTIFIER: "1"
    GH_PROMPT_DISABLED: "1"
    GIT_DIR: /dev/null  # files that a call brings must never be taken for a repository with its own config
  policy:
    # Not here: auth (prints the token), alias and extension (run programs), config, secret, ssh-key,
    # gpg-key, codespace, and whatever merges, deletes or starts a workflow.
    allow:
      - --version
      - --help
      - help
      - api
      - status
      - search
      - issue list
      - issue view
      - issue create
      - issue comment
      - issue edit
      - issue close
      - issue reopen
      - pr list
      - pr view
      - pr diff
      - pr checks
      - pr create
      - pr comment
      - repo list
      - repo view
      - label list
      - release list
      - release view
      - release download
      - run list
      - run view
      - run download
      - workflow list
      - workflow view
    deny:
      # These would turn `api` from GET into any call that the token may make, such as adding a deploy key.
      - api --method
      - api -X
      - api --field
      - api -F
      - api --raw-field
      - api -f
      - api --input
      - api --header
      - api -H
      # Where -t is short for --template, not --title.
      - api -t
      - search -t
      - "* list -t"
      - "* view -t"
      - "* -e"
      # HOST/OWNER/REPO, where even a host of one word would be sent the token. Write OWNER/REPO.
      - repo view */*/*
    # --jq can print the environment, token included, in any encoding. Pipe --json to jq in the sandbox.
    denyFlags: [--jq, -q, --template, --hostname, --web, --editor=, --recover, -R=*/*/*, --repo=*/*/*]
    denyArgs:
      # gh sends its token to a host that an argument names: as a URL, or as HOST/OWNER/REPO.
      - '^(?!https://github\.com/)\S*://'
      - '^git@'
      - '^(?!\./|github\.com/)[A-Za-z0-9_-]*[^/\s#?A-Za-z0-9_-][^/\s#?]*([#?][^/]*)?/[^/]+/[^/]+$'
