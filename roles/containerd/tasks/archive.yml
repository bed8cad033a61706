---
- name: Unpack containerd's release
  containerd_release:
    version: "{{ _containerd_version }}"
    url: "{{ _containerd_archive_url }}"
    sha256: "{{ _containerd_archive_sha256 }}"
    proxy: "{{ _proxy }}"
  register: containerd_release

- name: Write containerd's unit
  ansible.builtin.copy:
    src: containerd.service
    dest: /etc/systemd/system/containerd.service
    mode: "0644"
