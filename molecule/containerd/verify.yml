---
- name: Verify the distribution's containerd
  hosts: all
  gather_facts: false
  tasks:
    - name: It is held, serves CRI, and the earlier configuration was kept
      ansible.builtin.shell: |
        set -ex
        test "$(apt-mark showhold)" = containerd
        containerd --version >/run/version
        grep ' v\?1[.]7[.]' /run/version
        ctr plugins list id==cri >/run/plugins
        grep -w ok /run/plugins
        grep disabled_plugins /etc/containerd/config.toml.*~
      changed_when: false

    - name: An image comes through the mirror, the only way there is
      ansible.builtin.command: ctr images pull --hosts-dir /etc/containerd/certs.d registry.k8s.io/busybox:lab
      changed_when: true

- name: Verify the change to the 2.x archive
  hosts: all
  vars:
    containerd_archive_sha256: ""
  tasks:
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
      ansible.builtin.shell: |
        set -ex
        pgrep --full --exact /usr/local/bin/containerd
        ctr version >/run/version
        test "$(grep -c 'Version: *v\?2[.]' /run/version)" = 2
      changed_when: false
