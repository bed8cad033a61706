---
when: settings.nfs_export
namespace: nfs
chart: csi-driver-nfs
repository: https://raw.githubusercontent.com/kubernetes-csi/csi-driver-nfs/master/charts
version: 4.13.4
foreign_images: [nfsplugin]
rolls_back: true
