---
- name: Install Helm
  helm_program:
    version: "{{ helm_version }}"
    url: "{{ helm_repository.rstrip('/') }}/{{ _helm_archive }}"
    sha256: "{{ helm_sha256 or _helm_checksums.get(_helm_archive, '') }}"
    proxy: "{{ _proxy }}"
  register: helm_installed

- name: Leave a receipt
  receipt:
    role: helm
    stamps: "{{ bootstrap_receipts }}"
    files: ["{{ helm_installed.program }}"]
