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

    - name: An empty file in the CNI's cache is removed at boot, and at no other time
      ansible.builtin.shell: |
        set -ex
        install -D /dev/null /var/lib/cni/results/pods-cut-short
        systemd-tmpfiles --remove --prefix /var/lib/cni
        test -e /var/lib/cni/results/pods-cut-short
        systemd-tmpfiles --remove --boot --prefix /var/lib/cni
        test ! -e /var/lib/cni/results/pods-cut-short
      changed_when: true

    - name: An image comes through the mirror, the only way there is
      ansible.builtin.command: ctr images pull --hosts-dir /etc/containerd/certs.d registry.k8s.io/busybox:lab
      changed_when: true

- name: Verify a proxy from the site's own drop-in
  hosts: all
  vars:
    containerd_source: distribution
    containerd_version: ""
  tasks:
    - name: Start containerd with that proxy and none of the cluster's exceptions
      ansible.builtin.shell: |
        set -e
        cd /etc/systemd/system/containerd.service.d
        printf '[Service]\nEnvironment=HTTPS_PROXY=http://127.0.0.1:3128 NO_PROXY=site.test\n' >http-proxy.conf
        rm zz-bootstrap-no-proxy.conf
        systemctl daemon-reload
        systemctl restart containerd
      changed_when: true

    - name: Run the role again
      ansible.builtin.include_role:
        name: containerd

    - name: It runs with the proxy, and with both the site's exceptions and the cluster's
      ansible.builtin.shell: |
        set -ex
        environment=/proc/$(systemctl show --property=MainPID --value containerd)/environ
        grep -zx HTTPS_PROXY=http://127.0.0.1:3128 $environment
        grep -zx 'NO_PROXY=.*,10.96.0.0/12,.*,site.test' $environment
        rm /etc/systemd/system/containerd.service.d/http-proxy.conf
      changed_when: false

- name: Verify the refusal of Docker's containerd
  hosts: all
  tasks:
    - name: Install an empty stand-in for Docker's package
      ansible.builtin.shell: |
        set -e
        mkdir -p /run/docker-stand-in/DEBIAN
        printf '%s\n' 'Package: containerd.io' 'Version: 2.2.1-1~debian.13~trixie' 'Architecture: all' \
          >/run/docker-stand-in/DEBIAN/control
        dpkg-deb --build /run/docker-stand-in
        dpkg --install /run/docker-stand-in.deb
      changed_when: true

    - name: Another source is refused, with the way out
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: containerd
        refusal: set containerd_source=docker and containerd_version=2.2.1

    - name: Remove the stand-in
      ansible.builtin.command: dpkg --purge containerd.io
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
