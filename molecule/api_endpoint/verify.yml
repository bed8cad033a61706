---
- name: Verify
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Look for the virtual IP
      ansible.builtin.command: ip -brief address show to {{ api_vip }}
      register: before
      changed_when: false

    - name: One host holds it
      ansible.builtin.assert:
        that: ansible_play_hosts | map('extract', hostvars, ['before', 'stdout']) | select | list | length == 1

    - name: Stop the holder's HAProxy and the other's API server
      ansible.builtin.systemd_service:
        name: "{{ 'haproxy' if before.stdout else 'stand-in-api' }}"
        state: stopped

    - name: The address moves
      ansible.builtin.command: ip -brief address show to {{ api_vip }}
      register: after
      changed_when: false
      until: (after.stdout == '') != (before.stdout == '')
      retries: 20
      delay: 1

    - name: Requests to it reach the API server that is left
      ansible.builtin.uri:
        url: https://{{ api_vip }}:8443/readyz
        validate_certs: false
        timeout: 3
      register: answer
      until: answer is succeeded
      retries: 10
      delay: 1
