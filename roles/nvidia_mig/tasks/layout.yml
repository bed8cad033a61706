---
# The script is written before the GPUs are changed. Otherwise a reboot would bring the old layout back.
- name: Write the script that restores the layout
  ansible.builtin.template:
    src: bootstrap-mig.j2
    dest: "{{ _mig_script }}"
    mode: "0755"

- name: Write the unit that restores the layout
  ansible.builtin.copy:
    src: bootstrap-mig.service
    dest: "{{ _mig_unit }}"
    mode: "0644"

- name: Partition the GPUs
  nvidia_mig_layout:
    layout: "{{ nvidia_mig_wanted.resolved }}"
    may_reboot: true
  register: nvidia_mig_applied

- name: Reboot to change the MIG mode
  ansible.builtin.reboot:
    reboot_timeout: "{{ reboot_timeout }}"
  when: nvidia_mig_applied.needs_reboot | default(false)

- name: Partition the GPUs after the reboot
  nvidia_mig_layout:
    layout: "{{ nvidia_mig_wanted.resolved }}"
  register: nvidia_mig_rebooted
  when: nvidia_mig_applied.needs_reboot | default(false)

- name: Restore the layout at boot
  unit_state:
    name: bootstrap-mig.service
  when: mig_layout is truthy
