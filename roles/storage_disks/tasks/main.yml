---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Install the packages
  package_sets:
    sets: ["{{ storage_disks_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"
  when: local_disks is truthy

- name: Check the disks, and format the local ones that are empty
  storage_disks:
    local: "{{ local_disks }}"
    ceph: "{{ ceph_disks }}"
  register: storage_disks_found

- name: Write the mount units
  ansible.builtin.template:
    src: disk.mount.j2
    dest: /etc/systemd/system/{{ item.unit }}
    mode: "0644"
  loop: "{{ storage_disks_found.mounts }}"

- name: Mount the disks
  unit_state:
    name: "{{ item.unit }}"
  loop: "{{ storage_disks_found.mounts }}"

# bootstrap gives a host's ceph_disks to Rook only after this receipt shows that the disks were checked.
- name: Leave a receipt
  receipt:
    role: storage_disks
    stamps: "{{ bootstrap_receipts }}"
    packages: "{{ storage_disks_package_set.packages }}"
    files: "{{ storage_disks_found.mounts | map(attribute='unit') | map('regex_replace', '^', '/etc/systemd/system/') }}"
    units: "{{ storage_disks_found.mounts | map(attribute='unit') }}"
