---
- name: Find where the host stands
  node_standing:
    node: "{{ _node }}"
    control_plane: "{{ inventory_hostname in groups.control_plane }}"
    cni: "{{ cni }}"
  register: bootstrap_standing

- name: Check the hosts against each other
  ansible.builtin.assert:
    that: item.holds
    fail_msg: "{{ item.otherwise }}"
    quiet: true
  vars:
    _all: "{{ ansible_play_hosts | map('extract', hostvars, 'bootstrap_standing') }}"
    _serving: >-
      {{ groups.control_plane | intersect(ansible_play_hosts) | map('extract', hostvars, 'bootstrap_standing')
         | selectattr('joined') }}
    _clusters: "{{ _all | map(attribute='ca') | select | unique }}"
  loop:
    - holds: "{{ groups.control_plane is subset(ansible_play_hosts) }}"
      otherwise: Every host of [control_plane] has to be in the run. Widen --limit.
    - holds: "{{ _serving is truthy or groups.workers | default([]) is subset(ansible_play_hosts) }}"
      otherwise: A cluster is started only once every host was seen to be in none. Leave out --limit.
    - holds: "{{ _clusters | length <= 1 }}"
      otherwise: The hosts belong to several clusters. Correct the inventory.
    - holds: "{{ _serving is truthy or _clusters is falsy }}"
      otherwise: These hosts' cluster has lost its control planes. Run `bootstrap restore`.
    - holds: "{{ _all | selectattr('is_locked') is falsy }}"
      otherwise: The bootstrap command is at work on these hosts. Let it finish.
    - holds: "{{ _all | rejectattr('joined') is falsy or _serving | rejectattr('version', 'eq', kubernetes_version) is falsy }}"
      otherwise: A new host needs the version that the control planes run. Set kubernetes_version to that.
    - holds: "{{ (api_vip or api_endpoint) is truthy or groups.control_plane | length == 1 }}"
      otherwise: Several control planes need api_vip or api_endpoint.
  loop_control:
    label: "{{ item.otherwise }}"
  run_once: true  # noqa: run-once[task]

- name: Check each host
  ansible.builtin.assert:
    that: bootstrap_standing.obstacles is falsy
    fail_msg: "{{ bootstrap_standing.obstacles | join(' ') }}"
    quiet: true

- name: Tell the roles about the control plane
  ansible.builtin.set_fact:
    bootstrap_control_plane: "{{ inventory_hostname in groups.control_plane }}"
    bootstrap_control_plane_addresses: "{{ _peers | map(attribute='address') | sort }}"
    bootstrap_encrypt_secrets: "{{ _peers | selectattr('joined') is falsy or _peers | selectattr('encrypts_secrets') is truthy }}"
    bootstrap_gpu: "{{ bootstrap_standing.has_gpus and nvidia_driver_version | default('') is truthy }}"
    # A member; else the one whose init was cut short; else the first.
    bootstrap_leader: >-
      {{ groups.control_plane | zip(_peers) | sort(attribute='1.joined,1.began_init', reverse=true) | first | first }}
  vars:
    _peers: "{{ groups.control_plane | map('extract', hostvars, 'bootstrap_standing') }}"

- name: Sort out the new hosts
  ansible.builtin.group_by:
    key: "bootstrap_{{ 'joined' if bootstrap_standing.joined else 'new' }}"
  changed_when: false
