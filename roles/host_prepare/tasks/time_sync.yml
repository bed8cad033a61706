---
- name: Check that the time service can be given servers
  ansible.builtin.assert:
    that: "'file' in _host_time or ntp_servers is falsy"
    fail_msg: This host runs ntpd, whose servers are not managed here. Set them in its own file and drop ntp_servers.
    quiet: true

- name: Name the time servers
  when: "'file' in _host_time"
  block:
    - name: Make the time service's drop-in folder
      ansible.builtin.file:
        path: "{{ _host_time.file | dirname }}"
        state: directory
        mode: "0755"

    - name: Write the time servers
      ansible.builtin.template:
        src: "{{ _host_time_daemon }}.conf.j2"
        dest: "{{ _host_time.file }}"
        mode: "0644"
      register: host_prepare_time_servers

- name: Run the time service
  unit_state:
    name: "{{ _host_time.unit }}"
    config: "{{ [_host_time.file] if 'file' in _host_time else [] }}"
    config_changed: "{{ host_prepare_time_servers is changed }}"
    in_use: false
