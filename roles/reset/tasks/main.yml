---
- name: Erase the node's cluster state
  node_reset:
    node: "{{ _node }}"
