---
- name: Verify
  hosts: workers
  tasks:
    - name: Close the connection
      ansible.builtin.meta: reset_connection

    - name: Power-cycle the host
      ansible.builtin.command:
        argv: [bootstrap, lab, "{{ item }}", --dir, "{{ lookup('env', 'LAB_DIR') }}", "{{ inventory_hostname }}"]
      loop: [stop, start]
      delegate_to: localhost
      become: false
      changed_when: true

    - name: The first port has its address and MTU again, and only our manager runs, on that port
      ansible.builtin.shell: |
        set -ex -o pipefail
        systemctl start multi-user.target
        ip -oneline address show dev ib1 | grep -F 10.20.0.7/16
        grep -x 4092 /sys/class/net/ib1/mtu
        test -z "$(ip -4 -oneline address show dev ib0)"
        guid=$(cut -d: -f5- /sys/class/infiniband/mlx5_1/ports/1/gids/0 | tr -d :)
        timeout 20 sh -c 'until [ -s /run/opensm-stand-in ]; do sleep 0.2; done'
        grep -x -- "--guid 0x$guid --priority 9" /run/opensm-stand-in
        test "$(systemctl show --property=LoadState --value opensm.service)" = masked
      args:
        executable: /bin/bash
      changed_when: false

    - name: Run the role without addresses or a manager
      ansible.builtin.include_role:
        name: infiniband
      vars:
        ipoib_addresses: []

    - name: Both are gone
      ansible.builtin.shell: |
        set -ex
        test -z "$(ip -4 -oneline address show dev ib1)"
        test "$(systemctl show --property=ActiveState --value bootstrap-opensm.service)" = inactive
      changed_when: false
