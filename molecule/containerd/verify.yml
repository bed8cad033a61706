---
- name: Verify the distribution's containerd
  hosts: all
  gather_facts: false
  tasks:
    - name: It is held, serves CRI, and the earlier configuration was kept
      ansible.builtin.shell: |
        set -ex
        test "$(apt-mark showhold)" = containerd
        ctr plugins list id==cri >/run/plugins
        grep -w ok /run/plugins
        grep disabled_plugins /etc/containerd/config.toml.*~
      changed_when: false

    - name: An image comes through the mirror, the only way there is
      ansible.builtin.command: ctr images pull --hosts-dir /etc/containerd/certs.d registry.k8s.io/busybox:lab
      changed_when: true

- name: Verify the archive source
  hosts: all
  vars:
    containerd_source: archive
    containerd_archive_repository: http://127.0.0.1:8000
  tasks:
    - name: Serve a stand-in for upstream's release, made of the distribution's programs
      ansible.builtin.shell: |
        set -e
        mkdir -p /srv/releases/v{{ containerd_version }}
        cd /srv/releases/v{{ containerd_version }}
        archive=containerd-{{ containerd_version }}-linux-amd64.tar.gz
        tar -I 'gzip -1' -cf $archive -C /usr bin/containerd bin/containerd-shim-runc-v2 bin/ctr
        sha256sum $archive >$archive.sha256sum
        systemd-run python3 -m http.server --bind 127.0.0.1 --directory /srv/releases 8000
      changed_when: true

    - name: A wrong checksum is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: containerd
        refused_tasks: archive
        refusal: has the checksum
        containerd_archive_sha256: "{{ '0' * 64 }}"

    - name: Nothing of it was unpacked
      ansible.builtin.command: find /usr/local/bin -name containerd* -o -name ctr
      register: unpacked
      changed_when: false
      failed_when: unpacked.stdout != ''

    - name: Install it by its published checksum
      ansible.builtin.include_role:
        name: containerd

    - name: The archive's program is the one that runs
      ansible.builtin.command: pgrep --full --exact /usr/local/bin/containerd
      changed_when: false
