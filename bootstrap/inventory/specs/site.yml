---
site_roles:
  type: list
  elements: str
  default: []
  description: >-
    Your own Ansible roles, in the order in which they run. Each is a folder relative to the inventory, and a bare
    name means roles/NAME. See [Your own roles and charts](extending.md).
site_roles_without_drain:
  type: list
  elements: str
  default: []
  description: The site_roles that `cluster` may run on a node in service. The others wait for `upgrade`.
site_charts:
  type: list
  elements: dict
  default: []
  cluster_wide: true
  description: Your own Helm charts, which are installed as add-ons in this order, after bootstrap's add-ons.
  options:
    name:
      type: str
      required: true
      pattern: "[a-z0-9]([a-z0-9-]{0,51}[a-z0-9])?"
      needs: at most 53 lower-case letters, digits and -
      description: The name of the add-on and of its Helm release.
    repository:
      type: str
      required: true
      pattern: (https?|oci)://[^\s/]+\S*
      needs: a URL that starts with https://, http:// or oci://
      description: >-
        The Helm repository. The URL may include USER:PASSWORD@. addon_chart_mirror does not apply to site charts.
    chart:
      type: str
      required: true
      pattern: "[A-Za-z0-9][A-Za-z0-9._-]*"
      needs: a chart's name, without its repository
      description: The chart's name in the repository.
    version:
      type: str
      required: true
      pattern: 'v?[0-9]+\.[0-9]+\.[0-9]+([+-][A-Za-z0-9.+-]+)?'
      needs: an exact version with three parts
      description: The chart's exact version.
    namespace:
      type: str
      required: true
      pattern: "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
      needs: at most 63 lower-case letters, digits and -
      description: The release's namespace. A missing namespace is created, and allows privileged pods.
    values:
      type: dict
      description: The Helm values. They never appear in a log or on a command line.
    timeout:
      type: int
      default: 600
      between: [10, 86400]
      description: The seconds that the chart's workloads may take to become ready.
    safe_to_change:
      type: bool
      description: >-
        If true, `cluster` applies a new version or new values at once. Otherwise such changes wait for `upgrade`.
