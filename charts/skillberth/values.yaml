# Prefixed to every image below that names no registry itself. `make up` builds them under `localhost`.
imageRegistry: localhost
imageTag: ""  # default: the chart's appVersion
imagePullPolicy: IfNotPresent
imagePullSecrets: []  # [{name: ...}]
images:
  operator: skillberth/operator
  provisioner: skillberth/provisioner
  gateway: skillberth/gateway
  runtime: skillberth/runtime  # keeper, runner and shim; also the base of every broker image
  sandbox: skillberth/sandbox
  larkBroker: skillberth/lark-cli-broker

logLevel: info

# The default chat model. Without one, everything but chat works.
model:
  name: ""  # provider:model, or a bare model name together with baseUrl
  baseUrl: ""  # any OpenAI-compatible server, or the address of the provider in name
  secretName: ""  # a Secret whose keys become the gateway's environment, such as OPENAI_API_KEY
  options: {}  # passed to the model's constructor

# Named agents: {name: {description, prompt, model, profile, skills, groups, maxSteps, summarizeAt}}.
# `lead_agent` is the default one.
agents: {}

# Named subagents, to which any agent can hand a task: {name: {description, prompt, model, skills, maxSteps}}.
subagents: {}

# {name: {url, headers, secretHeaders, tools}}; secretHeaders maps a header to the request secret that fills it.
mcpServers: {}

skills:
  bundled: true  # install skill-creator and skill-reviewer
  deferredDiscovery: false  # list only names in the prompt
  userUploads: true  # false: users cannot add skills of their own, and those that they have are not served
  manageTool: false  # let the agent write its user's custom skills
  storageBytes: 1073741824  # the most that all skills, with their history, may take in etcd
  toolAliases: {}  # further names for allowed-tools: {WebSearch: [search]}

skillScan:
  enabled: true
  modelReview:
    enabled: false
    model: ""  # default: model.name

sources:
  allowedHosts: []  # hosts that Skills may fetch from although they are private or in the cluster
  volumes: {}  # mounts for SkillPacks: {name: <a Pod's volume source>}

# Every part is given these three, sandboxes and brokered CLIs too. The mirrors are open to every profile whose
# `dependencies` is not `off`. The proxy is open to profiles with the internet, and a sandbox that reaches it reaches
# all that the proxy can, private addresses included. `conda` is the URL of one channel.
proxy: {http: "", https: "", noProxy: ""}
caBundle: ""  # PEM certificates to trust beside the usual ones
packageMirrors: {pypi: "", npm: "", conda: ""}

lark:
  enabled: false
  mode: broker
  brand: feishu
  # The organisation's app: a Secret with appId and appSecret. Without it, each user registers their own.
  app: {secretName: "", botIdentity: false}
  endpoints: {}  # {feishu | lark: {open, accounts, token}}
  skills: {}  # the pack's source, to pin it or to use a pre-staged archive
  policy: {}  # replaces fields of the default policy
  env: {}  # for lark-cli
  egress: []  # for profiles without the internet
  releasesUrl: https://api.github.com/repos/larksuite/cli/releases/latest  # for status; "" asks nobody

# The SandboxProfile `default`. Any field of its spec can be set.
defaultProfile:
  enabled: true
  spec:
    warmPool: {size: 2}
    userSecrets: true  # users' stored keys work here, which adds the http-broker to each Pod

operator:
  replicas: 1  # a second one stands by
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi, ephemeral-storage: 4Gi}
  # The provisioner and the gateway have the same eight values.
  podLabels: {}
  podAnnotations: {}
  affinity: {}  # replaces the top-level one
  extraEnv: []  # as in a container
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccount: {annotations: {}}  # for a cloud's workload identity
  service: {type: ClusterIP, annotations: {}}

provisioner:
  replicas: 1
  url: ""  # how clients reach it, for sandbox_url; default: its Ingress or HTTPRoute, else the address that they called
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "2", memory: 512Mi, ephemeral-storage: 256Mi}
  podLabels: {}
  podAnnotations: {}
  affinity: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccount: {annotations: {}}
  service: {type: ClusterIP, annotations: {}}
  ingress: {enabled: false, host: "", className: "", tlsSecretName: "", annotations: {}}
  httpRoute: {enabled: false, host: "", parentRefs: [], timeout: 0s, annotations: {}}

gateway:
  enabled: true
  replicas: 1  # more need a database
  url: ""  # how browsers reach it
  corsOrigins: []  # other sites whose pages may call it, such as https://chat.example.com
  resumableMultitaskStrategy: reject  # `interrupt` lets agent-chat-ui send a message right after Stop
  database: {secretName: "", key: url}  # a Secret with a PostgreSQL URL; without it, SQLite on a volume
  persistence: {size: 2Gi, storageClassName: "", existingClaim: ""}
  # Where uploads and outputs are kept: a bucket such as s3://NAME/PREFIX, and a Secret with its settings, such as
  # AWS_ACCESS_KEY_ID. Without a URL they are on the volume, or with a database they are not kept.
  files: {url: "", secretName: ""}
  threadRetentionDays: 0  # a thread that is unused for this long is deleted; 0 keeps it
  oidc:
    issuer: ""
    clientId: ""
    secretName: ""  # a Secret with the key clientSecret, for an issuer that wants one
    audience: ""  # accepted in `aud`, as clientId is
    scopes: [openid, profile, email]  # Many issuers send groups only for the scope `groups`.
    authorizationParameters: {}  # added to the console's sign-in request
    userClaim: sub
    requireVerifiedEmail: true  # with `userClaim: email`; false accepts a token without `email_verified`
    groupsClaim: groups
    adminGroups: []
    # With none of these three, everyone whom the issuer signs in may enter.
    allowedGroups: []
    allowedEmailDomains: []
    requiredClaims: {}  # the values that each claim may have, such as {hd: [example.com]}
  limits: {}  # docs/reference/gateway.md lists them
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi, ephemeral-storage: 1Gi}
  podLabels: {}
  podAnnotations: {}
  affinity: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccount: {annotations: {}}
  service: {type: ClusterIP, annotations: {}}
  # Without tlsSecretName, the controller uses its default certificate.
  ingress: {enabled: false, host: "", className: "", tlsSecretName: "", annotations: {}}
  # parentRefs name a Gateway's HTTPS listener. A timeout of 0s lets replies stream; "" leaves it to the Gateway.
  httpRoute: {enabled: false, host: "", parentRefs: [], timeout: 0s, annotations: {}}

# The egress proxy. It dials the hosts that profiles and Integrations name, and runs from the provisioner's image.
egress:
  enabled: true
  replicas: 2
  privateCidrs: []  # private ranges in which any named host may lie
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {cpu: "2", memory: 1Gi, ephemeral-storage: 256Mi}
  podLabels: {}
  podAnnotations: {}
  affinity: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccount: {annotations: {}}

# The audit store. It keeps every audit event, and runs from the provisioner's image.
audit:
  enabled: true  # false: events are only in the services' logs
  retentionDays: 0  # an event is removed this long after it was stored; 0 keeps it
  database: {secretName: "", key: url}  # a Secret with a PostgreSQL URL; without it, SQLite on a volume
  persistence: {size: 5Gi, storageClassName: "", existingClaim: ""}  # default class: the gateway's
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {cpu: "2", memory: 512Mi, ephemeral-storage: 1Gi}
  podLabels: {}
  podAnnotations: {}
  affinity: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccount: {annotations: {}}

# Helm's hooks, which make the keys, update the CRDs, and stop the sandboxes after an uninstall.
jobs:
  stopSandboxes: true
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 256Mi}

commonLabels: {}  # on every object of the chart, and on its Pods

# For all five services and the Jobs. Sandboxes take theirs from their profile.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
podSecurityContext: {}  # replaces single fields of the chart's, which pass the `restricted` level
securityContext: {}  # likewise, for containers

usersNamespace: {create: true}  # false: <namespace>-users must exist before the install
openshift: {enabled: false}  # lets every Pod use the security context constraint nonroot-v2

# A Job makes these Secrets if they are missing, and never changes keys that exist.
tls: {existingCaSecret: ""}  # tls.crt and tls.key of a CA that signs for nothing else
keys: {existingSecret: ""}  # copied into skillberth-keys: provisioner, gateway-admin

restoring: false  # `skillberth restore` sets this while it works, and no service runs meanwhile

crds: {upgrade: true}  # a Job updates the CRDs before each install and upgrade; it needs a ClusterRole
admissionPolicy: {enabled: true}  # enforces the RBAC verbs `waive` and `assign`
networkPolicy:
  enabled: true
  # Ranges that `egress.internet` leaves out, beside the private ones: add your cluster's if they are public.
  clusterCidrs: []
  dnsCidrs: []  # name servers for sandboxes, beside the cluster's DNS Pods and those that the operator uses
  # Policies for the services and the Jobs. A namespace that denies all traffic by default needs them.
  services:
    enabled: false
    apiServerPorts: [443, 6443]
    # These three are lists of NetworkPolicy peers.
    gatewayFrom: []  # empty: anyone
    provisionerFrom: []  # beside the gateway
    metricsFrom: []  # may reach every service's /metrics, and so the port that it shares
    egress: [{}]  # NetworkPolicy rules for the operator, the gateway, the egress proxy and the audit store; this one allows everything

monitoring:
  serviceMonitor: {enabled: false, labels: {}}
  alerts: {enabled: false, labels: {}}
