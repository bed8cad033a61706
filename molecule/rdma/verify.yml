---
- name: Verify
  hosts: workers
  tasks:
    - name: Refuse peermem on the inbox drivers
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: rdma
        refusal: peermem needs OFED
        gpudirect: peermem

    - name: Close the connection
      ansible.builtin.meta: reset_connection

    - name: Power-cycle the host
      ansible.builtin.command:
        argv: [bootstrap, lab, "{{ item }}", --dir, "{{ lookup('env', 'LAB_DIR') }}", "{{ inventory_hostname }}"]
      loop: [stop, start]
      delegate_to: localhost
      become: false
      changed_when: true

    - name: The device nodes and tools are there, names are kept, and ACS is off again
      ansible.builtin.shell: |
        set -ex -o pipefail
        systemctl start multi-user.target
        ls /dev/infiniband/uverbs0 /dev/infiniband/umad0 /dev/infiniband/rdma_cm
        command -v ib_write_bw
        test -z "$(sed '/^#/d' /etc/udev/rules.d/60-rdma-persistent-naming.rules || echo missing)"
        lspci -vvv | grep 'ACSCtl:.*SrcValid-'
        test -z "$(lspci -vvv | grep 'ACSCtl:.*SrcValid+')"
      args:
        executable: /bin/bash
      changed_when: false

    - name: Run the role with ACS left alone
      ansible.builtin.include_role:
        name: rdma

    - name: ACS is back on
      ansible.builtin.command: lspci -vvv
      register: bridges
      failed_when: "'SrcValid-' in bridges.stdout or 'ACSCtl' not in bridges.stdout"
      changed_when: false
