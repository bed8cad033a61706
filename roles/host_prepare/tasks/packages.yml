---
- name: Look for a time service
  ansible.builtin.find:
    paths: [/usr/sbin]
    patterns: [chronyd, ntpd]
  register: host_prepare_time_daemons
  when: time_sync | bool

- name: Choose the base packages
  ansible.builtin.set_fact:
    host_prepare_package_set:
      packages: >-
        {{ {'ca-certificates': '', 'iptables': '', 'openssl': ''}
           | combine({'systemd-timesyncd': ''} if time_sync | bool and _host_time_daemon == 'timesyncd' else {}) }}
