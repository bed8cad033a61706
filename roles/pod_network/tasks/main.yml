---
- name: Let nodes list each other
  kube_objects:
    objects: "{{ _pod_routes_objects }}"
  when: bootstrap_control_plane

- name: Install the route keeper
  ansible.builtin.copy:
    src: pod_routes.py
    dest: "{{ _pod_routes_program }}"
    mode: "0755"
  register: pod_network_program

- name: Write the route keeper's unit
  ansible.builtin.template:
    src: bootstrap-pod-routes.service.j2
    dest: "{{ _pod_routes_unit }}"
    mode: "0644"
  register: pod_network_unit

# The routes and the bridge stay in place while this service restarts, so pods do not notice a restart.
- name: Run the route keeper
  unit_state:
    name: bootstrap-pod-routes.service
    config: ["{{ _pod_routes_program }}", "{{ _pod_routes_unit }}"]
    config_changed: "{{ pod_network_program is changed or pod_network_unit is changed }}"
    in_use: false

- name: Leave a receipt
  receipt:
    role: pod_network
    stamps: "{{ bootstrap_receipts }}"
    files: ["{{ _pod_routes_program }}", "{{ _pod_routes_unit }}"]
    units: [bootstrap-pod-routes.service]
    objects: "{{ _pod_routes_objects | list if bootstrap_control_plane else [] }}"
