---
bootstrap_control_plane: "{{ ip in bootstrap_control_plane_addresses }}"
