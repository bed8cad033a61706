---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Install the base packages
  package_sets:
    sets: ["{{ host_prepare_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"

- name: Send apt through the proxy
  ansible.builtin.template:
    src: apt-proxy.j2
    dest: "{{ _host_apt_proxy_file }}"
    mode: "{{ '0600' if '@' in http_proxy ~ https_proxy else '0644' }}"
  diff: false
  when: (http_proxy or https_proxy) is truthy

- name: Stop sending apt through a proxy
  ansible.builtin.file:
    path: "{{ _host_apt_proxy_file }}"
    state: absent
  when: (http_proxy or https_proxy) is falsy

- name: Turn swap off for good
  swap_off:

- name: Make needrestart's folder, in case it is installed later
  ansible.builtin.file:
    path: /etc/needrestart/conf.d
    state: directory
    mode: "0755"

- name: Set modules and sysctls for every boot, and keep automatic updates off the node's services
  ansible.builtin.template:
    src: "{{ item.key }}"
    dest: "{{ item.value }}"
    mode: "0644"
  loop: "{{ _host_files | dict2items }}"

- name: Load kernel modules and set sysctls
  kernel_state:
    modules: "{{ _host_modules }}"
    sysctls: "{{ _host_sysctls }}"

- name: Keep the clock in sync
  ansible.builtin.include_tasks: time_sync.yml
  when: time_sync | bool

- name: Leave a receipt
  receipt:
    role: host_prepare
    stamps: "{{ bootstrap_receipts }}"
    files: >-
      {{ _host_files.values() | list + [_host_apt_proxy_file]
         + ([_host_time.file] if time_sync | bool and 'file' in _host_time else []) }}
    packages: "{{ host_prepare_package_set.packages }}"
    units: "{{ [_host_time.unit] if time_sync | bool else [] }}"
    sysctls: "{{ _host_sysctls | list }}"
    modules: "{{ _host_modules }}"
    swap_off: true
