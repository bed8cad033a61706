---
# The configuration fields of kubeadm (v1beta4), the kubelet (v1beta1) and kube-proxy (v1alpha1). Each key is the path
# of a mapping or list, and its value lists the fields allowed there. A mapping that is not listed, such as
# featureGates, accepts any key.
ClusterConfiguration:
  [apiVersion, kind, apiServer, caCertificateValidityPeriod, certificateValidityPeriod, certificatesDir,
   clusterName, controlPlaneEndpoint, controllerManager, dns, encryptionAlgorithm, etcd, featureGates,
   imageRepository, kubernetesVersion, networking, proxy, scheduler]
ClusterConfiguration.apiServer: [certSANs, extraArgs, extraEnvs, extraVolumes]
ClusterConfiguration.apiServer.extraArgs: &argument [name, value]
ClusterConfiguration.apiServer.extraEnvs: &variable [name, value, valueFrom]
ClusterConfiguration.apiServer.extraVolumes: &volume [hostPath, mountPath, name, pathType, readOnly]
ClusterConfiguration.controllerManager: &component [extraArgs, extraEnvs, extraVolumes]
ClusterConfiguration.controllerManager.extraArgs: *argument
ClusterConfiguration.controllerManager.extraEnvs: *variable
ClusterConfiguration.controllerManager.extraVolumes: *volume
ClusterConfiguration.dns: [disabled, imageRepository, imageTag]
ClusterConfiguration.etcd: [external, local]
ClusterConfiguration.etcd.local:
  [dataDir, extraArgs, extraEnvs, imageRepository, imageTag, peerCertSANs, serverCertSANs]
ClusterConfiguration.etcd.local.extraArgs: *argument
ClusterConfiguration.etcd.local.extraEnvs: *variable
ClusterConfiguration.networking: [dnsDomain, podSubnet, serviceSubnet]
ClusterConfiguration.proxy: [disabled]
ClusterConfiguration.scheduler: *component
ClusterConfiguration.scheduler.extraArgs: *argument
ClusterConfiguration.scheduler.extraEnvs: *variable
ClusterConfiguration.scheduler.extraVolumes: *volume
InitConfiguration:
  [apiVersion, kind, bootstrapTokens, certificateKey, dryRun, localAPIEndpoint, nodeRegistration, patches,
   skipPhases, timeouts]
InitConfiguration.bootstrapTokens: [description, expires, groups, token, ttl, usages]
InitConfiguration.localAPIEndpoint: &endpoint [advertiseAddress, bindPort]
InitConfiguration.nodeRegistration: &registration
  [criSocket, ignorePreflightErrors, imagePullPolicy, imagePullSerial, kubeletExtraArgs, name, taints]
InitConfiguration.nodeRegistration.kubeletExtraArgs: *argument
InitConfiguration.nodeRegistration.taints: &taint [effect, key, timeAdded, value]
InitConfiguration.patches: [directory]
InitConfiguration.timeouts: &timeouts
  [controlPlaneComponentHealthCheck, discovery, etcdAPICall, kubeletHealthCheck, kubernetesAPICall,
   tlsBootstrap, upgradeManifests]
JoinConfiguration:
  [apiVersion, kind, caCertPath, controlPlane, discovery, dryRun, nodeRegistration, patches, skipPhases,
   timeouts]
JoinConfiguration.controlPlane: [certificateKey, localAPIEndpoint]
JoinConfiguration.controlPlane.localAPIEndpoint: *endpoint
JoinConfiguration.discovery: [bootstrapToken, file, tlsBootstrapToken]
JoinConfiguration.discovery.bootstrapToken: [apiServerEndpoint, caCertHashes, token, unsafeSkipCAVerification]
JoinConfiguration.discovery.file: [kubeConfigPath]
JoinConfiguration.nodeRegistration: *registration
JoinConfiguration.nodeRegistration.kubeletExtraArgs: *argument
JoinConfiguration.nodeRegistration.taints: *taint
JoinConfiguration.patches: [directory]
JoinConfiguration.timeouts: *timeouts
KubeletConfiguration.registerWithTaints: *taint
KubeletConfiguration:
  [apiVersion, kind, address, allowedUnsafeSysctls, authentication, authorization, cgroupDriver, cgroupRoot,
   cgroupsPerQOS, clusterDNS, clusterDomain, configMapAndSecretChangeDetectionStrategy, containerLogMaxFiles,
   containerLogMaxSize, containerLogMaxWorkers, containerLogMonitorInterval, containerRuntimeEndpoint,
   contentType, cpuCFSQuota, cpuCFSQuotaPeriod, cpuManagerPolicy, cpuManagerPolicyOptions,
   cpuManagerReconcilePeriod, crashLoopBackOff, defaultPodSysctls, enableContentionProfiling,
   enableControllerAttachDetach, enableDebugFlagsHandler, enableDebuggingHandlers, enableProfilingHandler,
   enableServer, enableSystemLogHandler, enableSystemLogQuery, enforceNodeAllocatable, eventBurst,
   eventRecordQPS, evictionHard, evictionMaxPodGracePeriod, evictionMinimumReclaim,
   evictionPressureTransitionPeriod, evictionSoft, evictionSoftGracePeriod, failCgroupV1, failSwapOn,
   featureGates, fileCheckFrequency, hairpinMode, healthzBindAddress, healthzPort, httpCheckFrequency,
   imageGCHighThresholdPercent, imageGCLowThresholdPercent, imageMaximumGCAge, imageMinimumGCAge,
   imagePullCredentialsVerificationPolicy, imageServiceEndpoint, iptablesDropBit, iptablesMasqueradeBit,
   kernelMemcgNotification, kubeAPIBurst, kubeAPIQPS, kubeReserved, kubeReservedCgroup, kubeletCgroups,
   localStorageCapacityIsolation, logging, makeIPTablesUtilChains, maxOpenFiles, maxParallelImagePulls, maxPods,
   memoryManagerPolicy, memoryReservationPolicy, memorySwap, memoryThrottlingFactor,
   mergeDefaultEvictionSettings, nodeLeaseDurationSeconds, nodeStatusMaxImages, nodeStatusReportFrequency,
   nodeStatusUpdateFrequency, oomScoreAdj, podCIDR, podLogsDir, podPidsLimit, podsPerCore, port,
   preloadedImagesVerificationAllowlist, protectKernelDefaults, providerID, qosReserved, readOnlyPort,
   registerNode, registerWithTaints, registryBurst, registryPullQPS, reservedMemory, reservedSystemCPUs,
   resolvConf, rotateCertificates, runOnce, runtimeRequestTimeout, seccompDefault, serializeImagePulls,
   serverTLSBootstrap, showHiddenMetricsForVersion, shutdownGracePeriod, shutdownGracePeriodByPodPriority,
   shutdownGracePeriodCriticalPods, singleProcessOOMKill, staticPodPath, staticPodURL, staticPodURLHeader,
   streamingConnectionIdleTimeout, syncFrequency, systemCgroups, systemReserved, systemReservedCgroup,
   tlsCertFile, tlsCipherSuites, tlsCurvePreferences, tlsMinVersion, tlsPrivateKeyFile, topologyManagerPolicy,
   topologyManagerPolicyOptions, topologyManagerScope, tracing, userNamespaces, volumePluginDir,
   volumeStatsAggPeriod]
KubeletConfiguration.authentication: [anonymous, webhook, x509]
KubeletConfiguration.authentication.anonymous: [enabled]
KubeletConfiguration.authentication.webhook: [cacheTTL, enabled]
KubeletConfiguration.authentication.x509: [clientCAFile]
KubeletConfiguration.authorization: [mode, webhook]
KubeletConfiguration.authorization.webhook: [cacheAuthorizedTTL, cacheUnauthorizedTTL]
KubeletConfiguration.crashLoopBackOff: [maxContainerRestartPeriod]
KubeletConfiguration.logging: [flushFrequency, format, options, verbosity, vmodule]
KubeletConfiguration.logging.options: [json, text]
KubeletConfiguration.logging.options.json: [infoBufferSize, splitStream]
KubeletConfiguration.logging.options.text: [infoBufferSize, splitStream]
KubeletConfiguration.memorySwap: [swapBehavior]
KubeletConfiguration.reservedMemory: [limits, numaNode]
KubeletConfiguration.shutdownGracePeriodByPodPriority: [priority, shutdownGracePeriodSeconds]
KubeletConfiguration.tracing: [endpoint, samplingRatePerMillion]
KubeletConfiguration.userNamespaces: [idsPerPod]
KubeProxyConfiguration:
  [apiVersion, kind, bindAddress, bindAddressHardFail, clientConnection, clusterCIDR, configSyncPeriod,
   conntrack, detectLocal, detectLocalMode, enableProfiling, featureGates, healthzBindAddress, hostnameOverride,
   iptables, ipvs, logging, metricsBindAddress, mode, nftables, nodePortAddresses, oomScoreAdj, portRange,
   showHiddenMetricsForVersion, windowsRunAsService, winkernel]
KubeProxyConfiguration.clientConnection: [acceptContentTypes, burst, contentType, kubeconfig, qps]
KubeProxyConfiguration.conntrack:
  [maxPerCore, min, tcpBeLiberal, tcpCloseWaitTimeout, tcpEstablishedTimeout, udpStreamTimeout, udpTimeout]
KubeProxyConfiguration.detectLocal: [bridgeInterface, interfaceNamePrefix]
KubeProxyConfiguration.iptables: [localhostNodePorts, masqueradeAll, masqueradeBit, minSyncPeriod, syncPeriod]
KubeProxyConfiguration.ipvs:
  [excludeCIDRs, minSyncPeriod, scheduler, strictARP, syncPeriod, tcpFinTimeout, tcpTimeout, udpTimeout]
KubeProxyConfiguration.logging: [flushFrequency, format, options, verbosity, vmodule]
KubeProxyConfiguration.logging.options: [json, text]
KubeProxyConfiguration.logging.options.json: [infoBufferSize, splitStream]
KubeProxyConfiguration.logging.options.text: [infoBufferSize, splitStream]
KubeProxyConfiguration.nftables: [masqueradeAll, masqueradeBit, minSyncPeriod, syncPeriod]
KubeProxyConfiguration.winkernel:
  [enableDSR, forwardHealthCheckVip, networkName, rootHnsEndpointName, sourceVip]
