---
repository: "{{ kubernetes_apt_repository }}/core:/stable:/v{{ _kubernetes_minor }}/deb/"
source:
  name: kubernetes
  uri: "{{ repository }}"
  suite: /
  components: ""
  key_url: "{{ repository }}Release.key"
  fingerprints: "{{ kubernetes_apt_key_fingerprints }}"
