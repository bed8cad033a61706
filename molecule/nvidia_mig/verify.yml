---
- name: Verify the layout
  hosts: workers
  tasks:
    - name: A layout that does not fit is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: nvidia_mig
        refusal: does not fit
        mig_layout: ["3g.40gb*3"]

    - name: Reboot
      ansible.builtin.reboot:

    - name: The first GPU has its instances again
      ansible.builtin.shell: systemctl is-enabled --quiet bootstrap-mig && systemctl start bootstrap-mig && nvidia-smi -L
      register: listed
      changed_when: false
      failed_when: listed.stdout | regex_findall('MIG (\S+)') | sort != ['1g.10gb'] * 3 + ['3g.40gb']

    - name: Unset the layout
      ansible.builtin.include_role:
        name: nvidia_mig

    - name: MIG is off
      ansible.builtin.command: nvidia-smi --query-gpu=mig.mode.current --format=csv,noheader
      register: modes
      changed_when: false
      failed_when: modes.stdout_lines != ['Disabled'] * 2
