---
- name: Verify
  hosts: all
  tasks:
    - name: Helm renders a chart from a repository
      ansible.builtin.command: helm template plugin nvidia-device-plugin --repo {{ addon_chart_mirror }}
      register: rendered
      changed_when: false
      failed_when: "'kind: DaemonSet' not in rendered.stdout"

    - name: Lose the program
      ansible.builtin.file:
        path: /usr/local/lib/bootstrap/helm
        state: absent

    - name: An archive with another checksum than the pinned one is refused
      ansible.builtin.include_tasks: ../harness/tasks/refusal.yml
      vars:
        refused_role: helm
        refusal: has the checksum
        helm_sha256: ""

    - name: Nothing of it was installed
      ansible.builtin.command: test ! -e /usr/local/lib/bootstrap/helm
      changed_when: false
