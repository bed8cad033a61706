---
# For plain Ansible, which has no planner: it builds or grows a cluster, and leaves members' software alone.
- name: Look at the hosts
  hosts: control_plane:workers
  become: true
  gather_subset: [network]
  any_errors_fatal: true
  roles: [common]
  tasks:
    - name: Look, and refuse what is unsafe
      ansible.builtin.import_tasks: tasks/standing.yml

- name: Prepare the new hosts
  hosts: bootstrap_new
  become: true
  gather_facts: false
  tasks:
    - name: Run the roles that the host's hardware and settings call for
      ansible.builtin.include_role:
        name: "{{ bootstrap_role }}"
      loop: >-
        {{ ['host_prepare', 'containerd', 'kubernetes_packages']
           + ['rdma'] * (infiniband_ports is defined or roce_ports is defined)
           + ['infiniband'] * (infiniband_ports is defined)
           + ['roce'] * (roce_ports is defined)
           + ['nvidia_driver'] * bootstrap_gpu
           + ['nvidia_fabric_manager'] * (bootstrap_gpu and bootstrap_standing.has_switches)
           + ['nvidia_toolkit'] * bootstrap_gpu
           + ['nvidia_mig'] * (bootstrap_gpu and mig_layout is defined) }}
      loop_control:
        loop_var: bootstrap_role

    - name: Stop if no cluster can be started
      ansible.builtin.assert:
        that: bootstrap_leader in ansible_play_hosts or bootstrap_leader not in ansible_play_hosts_all
        fail_msg: "{{ bootstrap_leader }} was to start the cluster, and has failed. Fix it, and run this again."
        quiet: true
      run_once: true  # noqa: run-once[task]

# The members' keepalived must know of a newcomer before the newcomer's own starts.
- name: Balance the API
  hosts: control_plane
  become: true
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Run the load balancer on the members, and then on the new hosts
      ansible.builtin.include_role:
        name: api_endpoint
      loop: [bootstrap_joined, bootstrap_new]
      loop_control:
        loop_var: bootstrap_group
      when:
        - api_vip | default('') is truthy
        - groups.bootstrap_new | default([]) | intersect(groups.control_plane) is truthy
        - bootstrap_group in group_names

- name: Start the cluster
  hosts: control_plane:&bootstrap_new
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - role: control_plane
      bootstrap_init: true
      when: inventory_hostname == bootstrap_leader

- name: Join the control planes
  hosts: control_plane:&bootstrap_new
  become: true
  gather_facts: false
  # etcd admits one member at a time.
  serial: 1
  roles: [common]
  tasks:
    - name: Join
      ansible.builtin.import_tasks: tasks/join.yml
      when: inventory_hostname != bootstrap_leader

- name: Join the workers
  hosts: bootstrap_new:!control_plane
  become: true
  gather_facts: false
  roles: [common]
  tasks:
    - name: Join
      ansible.builtin.import_tasks: tasks/join.yml

- name: Finish
  hosts: control_plane:workers
  become: true
  gather_facts: false
  roles:
    - common
    - role: pod_network
      when: cni == 'bridge'
  tasks:
    - name: Revoke what the start, or an earlier run, has left
      join_credentials:
        state: revoked
      when: inventory_hostname == bootstrap_leader
