---
- name: Verify
  hosts: workers
  vars_files: [vars/rails.yml]
  tasks:
    - name: Refuse the interface of SSH and the kubelet
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: roce
        refusal: would reconfigure {{ ansible_facts.default_ipv4.interface }}
        roce_ports: [rail0, "{{ ansible_facts.default_ipv4.interface }}"]

    - name: Rehearse another MTU
      ansible.builtin.include_role:
        name: roce
        apply:
          check_mode: true
      vars:
        roce_mtu: 4200

    - name: It would disturb the node
      ansible.builtin.assert:
        that: "'the MTU of rail0 is 9000, not 4200' in rdma_fabric.disturbs"

    - name: Close the connection
      ansible.builtin.meta: reset_connection

    - name: Power-cycle the host
      ansible.builtin.command:
        argv: [bootstrap, lab, "{{ item }}", --dir, "{{ lookup('env', 'LAB_DIR') }}", "{{ inventory_hostname }}"]
      loop: [stop, start]
      delegate_to: localhost
      become: false
      changed_when: true

    - name: Each rail is back with its own route and its quality of service
      ansible.builtin.shell: |
        set -ex -o pipefail
        systemctl start multi-user.target
        ip route get 10.99.0.1 from 10.30.0.7 | grep 'via 10.30.0.1 dev rail0'
        ip route get 10.99.0.1 oif rail1 | grep 'via 10.31.0.1 dev rail1'
        ip route get 10.99.0.1 | grep 'dev {{ ansible_facts.default_ipv4.interface }}'
        grep -x 9000 /sys/class/net/rail1/mtu
        dcb app show dev rail1 | grep 'AF31:3 CS6:6'
        dcb pfc show dev rail1 | grep '2:off 3:on 4:off'
        grep -x 106 /sys/kernel/config/rdma_cm/mlx5_1/ports/1/default_roce_tos
      args:
        executable: /bin/bash
      changed_when: false

    - name: Drop the rails
      ansible.builtin.include_role:
        name: roce
      vars:
        roce_ports: []
        roce_addresses: []
        roce_gateways: []

    - name: Nothing of them is left
      ansible.builtin.shell: |
        set -ex
        test -z "$(ip -4 -oneline address show dev rail1)$(ip rule show priority 10000)$(dcb app show dev rail1)"
        grep -x 0 /sys/kernel/config/rdma_cm/mlx5_1/ports/1/default_roce_tos
      changed_when: false
