---
- name: Verify
  hosts: control_plane
  gather_facts: false
  tasks:
    - name: The nodes become Ready, and run a web server each
      ansible.builtin.shell: |
        set -e
        kubectl wait --for condition=Ready --timeout 90s nodes --all
        kubectl wait --for create --timeout 60s serviceaccount/default
        for node in cp1 renamed; do
          kubectl run $node --image registry.k8s.io/busybox:lab --overrides '{"spec": {"nodeName": "'$node'"}}' \
            -- httpd -f -v -h /etc
        done
        kubectl wait --for condition=Ready --timeout 90s pods --all
      changed_when: true

    - name: A pod reaches the one on the other node, which sees its true address
      ansible.builtin.shell: |
        set -ex
        address() { kubectl get pod $1 -o jsonpath={.status.podIP}; }
        kubectl exec cp1 -- timeout 10 wget -qO- http://$(address renamed)/passwd
        kubectl logs renamed >/run/requests
        grep -F $(address cp1) /run/requests
      changed_when: false

    - name: A pod reaches the gateway, which has no route back to pods
      ansible.builtin.command: kubectl exec renamed -- timeout 10 wget -qO- {{ registry_mirrors[0].url }}/v2/
      changed_when: false
