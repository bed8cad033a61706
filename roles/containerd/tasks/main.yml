---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Make containerd's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop:
    - /etc/systemd/system/containerd.service.d
    - /etc/tmpfiles.d
    - "{{ _containerd_hosts_dir }}"

# The configuration is written before the package is installed. The package's own configuration would start
# containerd with CRI off or with the wrong cgroup driver.
- name: Configure containerd
  ansible.builtin.template:
    src: "{{ item.key }}"
    dest: "{{ item.value }}"
    mode: "{{ '0600' if item.key == 'environment.j2' else '0644' }}"
    backup: "{{ item.key == 'config.toml.j2' }}"
  loop: "{{ _containerd_config_files | dict2items }}"
  diff: false
  register: containerd_config

- name: Clear the CNI's cache at each boot
  ansible.builtin.copy:
    src: cni-cache.conf
    dest: "{{ _containerd_boot_cleanup }}"
    mode: "0644"

# containerd starts the CNI plugins, so they inherit its proxy variables. Calico's plugin calls the Kubernetes API, and
# that call must not go through a proxy.
- name: Keep containerd's cluster traffic off any proxy
  unit_no_proxy:
    name: containerd.service
    no_proxy: "{{ _proxy.no_proxy }}"
  register: containerd_no_proxy

- name: Set up the registries
  registry_hosts:
    folder: "{{ _containerd_hosts_dir }}"
    mirrors: "{{ registry_mirrors }}"
  register: containerd_registries

- name: Install containerd
  package_sets:
    sets: ["{{ containerd_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"
  register: containerd_installed

- name: Install containerd from the release archive
  ansible.builtin.include_tasks: archive.yml
  when: containerd_source == 'archive'

- name: Run containerd
  unit_state:
    name: containerd.service
    config: "{{ _containerd_config_files.values() | list + [_containerd_binary] }}"
    config_changed: >-
      {{ containerd_no_proxy.needs_restart
         or (ansible_check_mode and (containerd_config is changed or containerd_installed.installs is truthy
                                     or containerd_download | default({}) is changed)) }}

- name: Verify containerd's effective configuration
  containerd_verify:
    version: "{{ _containerd_version }}"
    pause_image: "{{ _containerd_pause_image }}"
    data_dir: "{{ containerd_data_dir }}"
  when: not ansible_check_mode

- name: Leave a receipt
  receipt:
    role: containerd
    stamps: "{{ bootstrap_receipts }}"
    files: >-
      {{ _containerd_config_files.values() | list + [_containerd_binary, _containerd_boot_cleanup, containerd_no_proxy.path]
         + containerd_registries.paths + containerd_installed.source_files }}
    packages: "{{ containerd_package_set.packages }}"
    units: [containerd.service]
