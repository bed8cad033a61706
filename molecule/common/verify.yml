---
- name: Verify
  hosts: all
  vars_files: [vars/source.yml]
  roles: [common]
  tasks:
    - name: The package is exact and held
      ansible.builtin.command: dpkg-query --show --showformat '${db:Status-Want} ${Version}' kubectl
      register: package
      changed_when: false
      failed_when: not package.stdout.startswith('hold ' ~ kubernetes_version)

    - name: Hold dpkg's lock
      ansible.builtin.command:
        argv:
          - systemd-run
          - --unit=lock-holder
          - --service-type=forking
          - python3
          - -c
          - |
            import fcntl, os, signal
            wait, locked = os.pipe()
            if os.fork():
                os.read(wait, 1)
            else:
                fcntl.lockf(os.open("/var/lib/dpkg/lock-frontend", os.O_WRONLY), fcntl.LOCK_EX)
                os.write(locked, b".")
                signal.pause()
      changed_when: true

    - name: An install gives up and names the holder
      package_sets:
        sets: [{packages: {hello: ""}}]
        lock_timeout: 1
      register: locked
      failed_when: locked.msg is not search('python3 \(pid \d+\) holds /var/lib/dpkg/lock-frontend')

    - name: Release the lock
      ansible.builtin.systemd_service:
        name: lock-holder
        state: stopped

    - name: A source with another key than the pinned one is refused
      package_sets:
        sets:
          - sources:
              - "{{ source | combine({'name': 'other', 'uri': repository | replace(_kubernetes_minor, '1.33'),
                                      'fingerprints': ['0' * 40]}) }}"
      register: wrong_key
      failed_when: "('0' * 40 ~ ' is needed') not in wrong_key.msg"

    - name: The refusal left nothing behind, and apt works
      ansible.builtin.shell: |
        set -e
        test -z "$(find /etc/apt -name '*other*')"
        apt-get update --error-on=any
      changed_when: false

    - name: Let the site list the same repository with its own keyring
      ansible.builtin.shell: |
        set -e
        mv /etc/apt/keyrings/bootstrap-kubernetes.gpg /etc/apt/site-keys/k8s.gpg
        rm /etc/apt/sources.list.d/bootstrap-kubernetes.sources
        echo {{ ('deb [signed-by=/etc/apt/site-keys/k8s.gpg] ' ~ repository ~ ' /') | quote }} >/etc/apt/sources.list.d/site.list
      changed_when: true

    - name: Install from that repository
      package_sets:
        sets: [{sources: ["{{ source }}"], packages: {kubeadm: "{{ kubernetes_version }}"}}]

    - name: The site's source was used, and no second one added
      ansible.builtin.shell: |
        set -e
        kubeadm version
        test -z "$(find /etc/apt -name 'bootstrap-*')"
      changed_when: false
