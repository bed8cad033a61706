---
_infiniband_modules: "{{ ['ib_ipoib'] if infiniband_ports else [] }}"
_infiniband_modules_file: /etc/modules-load.d/bootstrap-infiniband.conf
_infiniband_manager: bootstrap-opensm.service
_infiniband_manager_file: /etc/systemd/system/{{ _infiniband_manager }}
