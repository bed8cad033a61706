---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Make the load balancer's folders
  ansible.builtin.file:
    path: "/etc/{{ item }}"
    state: directory
    mode: "0755"
  loop: [haproxy, keepalived]

- name: Configure HAProxy
  ansible.builtin.template:
    src: haproxy.cfg.j2
    dest: /etc/haproxy/haproxy.cfg
    mode: "0644"
    backup: true
  register: api_endpoint_haproxy

- name: Configure keepalived
  ansible.builtin.template:
    src: keepalived.conf.j2
    dest: /etc/keepalived/keepalived.conf
    mode: "0644"
    backup: true
  register: api_endpoint_keepalived

- name: Install HAProxy and keepalived
  package_sets:
    sets: ["{{ api_endpoint_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"

- name: Run HAProxy
  unit_state:
    name: haproxy.service
    config: [/etc/haproxy/haproxy.cfg]
    config_changed: "{{ api_endpoint_haproxy is changed }}"
    refresh: reload

- name: Run keepalived
  unit_state:
    name: keepalived.service
    config: [/etc/keepalived/keepalived.conf]
    config_changed: "{{ api_endpoint_keepalived is changed }}"
    refresh: reload

- name: Wait for the virtual IP to answer
  ansible.builtin.wait_for:
    host: "{{ api_vip }}"
    port: "{{ api_vip_port }}"
    connect_timeout: 1
    timeout: 60
    msg: >-
      Nothing answers on {{ _api_address }}. Check that IP protocol 112 passes between the control planes,
      and that no other virtual IP on the subnet uses api_vip_router_id {{ api_vip_router_id }}.
  when: not ansible_check_mode

- name: Leave a receipt
  receipt:
    role: api_endpoint
    stamps: "{{ bootstrap_receipts }}"
    files: [/etc/haproxy/haproxy.cfg, /etc/keepalived/keepalived.conf]
    packages: "{{ api_endpoint_package_set.packages }}"
    units: [haproxy.service, keepalived.service]
