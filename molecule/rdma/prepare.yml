---
- name: Start with ACS on
  hosts: workers
  gather_facts: false
  tasks:
    - name: Note the bridges that have it on
      ansible.builtin.shell: |
        for bridge in $(grep -l ^0x0604 /sys/bus/pci/devices/*/class | cut -d/ -f6); do
          if [ "$(setpci -s "$bridge" ECAP_ACS+0x6.w || echo 0000)" != 0000 ]; then echo "$bridge"; fi
        done >/root/bridges
        test -s /root/bridges
      changed_when: true
