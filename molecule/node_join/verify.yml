---
- name: Verify
  hosts: workers
  gather_facts: false
  tasks:
    - name: The API reaches the worker's kubelet under its node name
      ansible.builtin.command: kubectl get --raw /api/v1/nodes/renamed/proxy/healthz
      delegate_to: cp1
      register: health
      changed_when: false
      until: health.stdout == 'ok'
      retries: 20
      delay: 1

    - name: The worker holds neither the token nor the CA's key
      ansible.builtin.shell: |
        set -ex
        test ! -e /etc/kubernetes/pki/ca.key
        test -z "$(grep -rIlE '\b[a-z0-9]{6}\.[a-z0-9]{16}\b' /etc/kubernetes /var/lib/bootstrap)"
      changed_when: false

    - name: The kubelet still has the site's proxy and its exception
      ansible.builtin.shell: |
        set -ex
        environment=/proc/$(systemctl show --property=MainPID --value kubelet)/environ
        grep -zx HTTPS_PROXY=http://127.0.0.1:3128 $environment
        grep -zx 'NO_PROXY=.*,site.test' $environment
      changed_when: false

    - name: Take the proxy away
      ansible.builtin.command: systemctl unset-environment HTTPS_PROXY no_proxy
      changed_when: true
