---
- name: Check the layout against the GPUs' profiles
  nvidia_resolve:
    part: mig
    rules: "{{ _nvidia_rules }}"
    settings:
      mig_layout: "{{ mig_layout }}"
  register: nvidia_mig_wanted

- name: Look for a layout from before
  ansible.builtin.stat:
    path: "{{ _mig_script }}"
  register: nvidia_mig_earlier

- name: Apply the layout
  ansible.builtin.include_tasks: layout.yml
  when: mig_layout is truthy or nvidia_mig_earlier.stat.exists

- name: Stop restoring a layout that is no longer set
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /etc/systemd/system/multi-user.target.wants/bootstrap-mig.service
    - "{{ _mig_unit }}"
    - "{{ _mig_script }}"
  when: mig_layout is falsy

- name: Leave a receipt
  receipt:
    role: nvidia_mig
    stamps: "{{ bootstrap_receipts }}"
    files: ["{{ _mig_script }}", "{{ _mig_unit }}"]
    units: "{{ ['bootstrap-mig.service'] if mig_layout else [] }}"
    facts: "{{ nvidia_mig_rebooted.facts | default(nvidia_mig_applied.facts) | default({}) if mig_layout else {} }}"
