---
- name: Verify
  hosts: all
  tasks:
    - name: Disks with data are refused together, and the empty one beside them is not formatted
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: storage_disks
        refusal: nvme-swap holds swap. /dev/disk/by-id/nvme-raw holds data at byte 208666624.
        local_disks: [/dev/disk/by-id/nvme-empty, /dev/disk/by-id/nvme-swap]
        ceph_disks: [/dev/disk/by-id/nvme-raw]

    - name: A name that is not stable is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: storage_disks
        refusal: /var/tmp/empty is no stable name
        ceph_disks: [/var/tmp/empty]

    - name: An empty disk passes in check mode
      ansible.builtin.import_role:
        name: storage_disks
      check_mode: true
      vars:
        local_disks: [/dev/disk/by-id/nvme-empty]

    - name: It would be formatted
      ansible.builtin.assert:
        that: storage_disks_found is changed

    - name: No disk was written to
      ansible.builtin.shell: test "$(cksum /var/tmp/empty /var/tmp/swap /var/tmp/raw)" = "$(cat /var/tmp/before)"
      changed_when: false
