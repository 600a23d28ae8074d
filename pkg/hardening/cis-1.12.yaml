# The automated checks of the CIS Kubernetes Benchmark 1.12, under its numbers and in our own words.
# A check has flags and a requirement, written as in a policy, or files with a mode or an owner.
# "render" is the value to write where the requirement implies none.
- {id: "1.1.1", component: kube-apiserver, files: manifest, mode: "600",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.2", component: kube-apiserver, files: manifest, owner: "root:root",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.3", component: kube-controller-manager, files: manifest, mode: "600",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.4", component: kube-controller-manager, files: manifest, owner: "root:root",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.5", component: kube-scheduler, files: manifest, mode: "600",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.6", component: kube-scheduler, files: manifest, owner: "root:root",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.7", component: etcd, files: manifest, mode: "600",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.8", component: etcd, files: manifest, owner: "root:root",
   why: "whoever can write a static pod runs anything as root"}
- {id: "1.1.11", component: etcd, files: data-dir, mode: "700",
   why: "it holds every Secret"}
- {id: "1.1.12", component: etcd, files: data-dir, owner: "etcd:etcd",
   why: "it holds every Secret"}
- {id: "1.1.13", component: kube-apiserver, files: admin-kubeconfig, mode: "600",
   why: "it holds an administrator's key"}
- {id: "1.1.14", component: kube-apiserver, files: admin-kubeconfig, owner: "root:root",
   why: "it holds an administrator's key"}
- {id: "1.1.15", component: kube-scheduler, files: kubeconfig, mode: "600",
   why: "it holds the scheduler's key"}
- {id: "1.1.16", component: kube-scheduler, files: kubeconfig, owner: "root:root",
   why: "it holds the scheduler's key"}
- {id: "1.1.17", component: kube-controller-manager, files: kubeconfig, mode: "600",
   why: "it holds the controller manager's key"}
- {id: "1.1.18", component: kube-controller-manager, files: kubeconfig, owner: "root:root",
   why: "it holds the controller manager's key"}
- {id: "1.1.19", component: kube-apiserver, files: pki, owner: "root:root",
   why: "it holds the cluster's CA"}
- {id: "1.2.2", component: kube-apiserver, flags: [token-auth-file], require: absent,
   why: "such tokens never expire and lie in clear text"}
- {id: "1.2.4", component: kube-apiserver, flags: [kubelet-client-certificate, kubelet-client-key], require: present,
   why: "kubelets must know who calls them"}
- {id: "1.2.5", component: kube-apiserver, flags: [kubelet-certificate-authority], require: present, render: "/etc/kubernetes/pki/ca.crt",
   why: "otherwise anyone on the path can pose as a kubelet"}
- {id: "1.2.6", component: kube-apiserver, flags: [authorization-mode], require: {lacks: AlwaysAllow}, render: "Node,RBAC",
   why: "it lets every caller do everything"}
- {id: "1.2.7", component: kube-apiserver, flags: [authorization-mode], require: {contains: Node},
   why: "it holds a kubelet to its own pods"}
- {id: "1.2.8", component: kube-apiserver, flags: [authorization-mode], require: {contains: RBAC},
   why: "roles mean nothing without it"}
- {id: "1.2.10", component: kube-apiserver, flags: [enable-admission-plugins], require: {lacks: AlwaysAdmit},
   why: "it checks nothing"}
- {id: "1.2.12", component: kube-apiserver, flags: [disable-admission-plugins], require: {lacks: ServiceAccount},
   why: "it gives pods their identity"}
- {id: "1.2.13", component: kube-apiserver, flags: [disable-admission-plugins], require: {lacks: NamespaceLifecycle},
   why: "it keeps objects out of missing and ending namespaces"}
- {id: "1.2.14", component: kube-apiserver, flags: [enable-admission-plugins], require: {contains: NodeRestriction},
   why: "it stops a kubelet from changing other nodes"}
- {id: "1.2.15", component: kube-apiserver, flags: [profiling], require: false,
   why: "profiles leak internals and can be used to load the process"}
- {id: "1.2.16", component: kube-apiserver, flags: [audit-log-path], require: present, render: "/var/log/kubernetes/audit/audit.log",
   why: "without a log nobody can tell who did what"}
- {id: "1.2.17", component: kube-apiserver, flags: [audit-log-maxage], require: {atLeast: 30},
   why: "an incident is often found weeks later"}
- {id: "1.2.18", component: kube-apiserver, flags: [audit-log-maxbackup], require: {atLeast: 10},
   why: "a burst must not push out the history"}
- {id: "1.2.19", component: kube-apiserver, flags: [audit-log-maxsize], require: {atLeast: 100},
   why: "small files rotate away too fast"}
- {id: "1.2.21", component: kube-apiserver, flags: [service-account-lookup], require: true,
   why: "otherwise a deleted token goes on working"}
- {id: "1.2.22", component: kube-apiserver, flags: [service-account-key-file], require: present,
   why: "token keys must be rotatable by themselves"}
- {id: "1.2.23", component: kube-apiserver, flags: [etcd-certfile, etcd-keyfile], require: present,
   why: "etcd must know who calls it"}
- {id: "1.2.24", component: kube-apiserver, flags: [tls-cert-file, tls-private-key-file], require: present,
   why: "clients cannot verify a self-made certificate"}
- {id: "1.2.25", component: kube-apiserver, flags: [client-ca-file], require: present,
   why: "client certificates are ignored without it"}
- {id: "1.2.26", component: kube-apiserver, flags: [etcd-cafile], require: present,
   why: "otherwise something else can pose as etcd"}
- {id: "1.2.30", component: kube-apiserver, flags: [service-account-extend-token-expiration], require: false,
   why: "it makes pods' tokens last a year"}
- {id: "1.3.2", component: kube-controller-manager, flags: [profiling], require: false,
   why: "profiles leak internals and can be used to load the process"}
- {id: "1.3.3", component: kube-controller-manager, flags: [use-service-account-credentials], require: true,
   why: "each controller should have only its own rights"}
- {id: "1.3.4", component: kube-controller-manager, flags: [service-account-private-key-file], require: present,
   why: "tokens need a signing key of their own"}
- {id: "1.3.5", component: kube-controller-manager, flags: [root-ca-file], require: present,
   why: "pods verify the API server with it"}
- {id: "1.3.6", component: kube-controller-manager, flags: [feature-gates], require: {lacks: RotateKubeletServerCertificate=false},
   why: "kubelets' serving certificates would expire"}
- {id: "1.3.7", component: kube-controller-manager, flags: [bind-address], require: {loopback: true},
   why: "metrics and health need not be reachable from the network"}
- {id: "1.4.1", component: kube-scheduler, flags: [profiling], require: false,
   why: "profiles leak internals and can be used to load the process"}
- {id: "1.4.2", component: kube-scheduler, flags: [bind-address], require: {loopback: true},
   why: "metrics and health need not be reachable from the network"}
- {id: "2.1", component: etcd, flags: [cert-file, key-file], require: present,
   why: "otherwise Secrets cross the network in clear text"}
- {id: "2.2", component: etcd, flags: [client-cert-auth], require: true,
   why: "otherwise anyone who reaches etcd owns the cluster"}
- {id: "2.3", component: etcd, flags: [auto-tls], require: false,
   why: "clients cannot verify a self-made certificate"}
- {id: "2.4", component: etcd, flags: [peer-cert-file, peer-key-file], require: present,
   why: "otherwise members replicate in clear text"}
- {id: "2.5", component: etcd, flags: [peer-client-cert-auth], require: true,
   why: "otherwise anyone can pose as a member"}
- {id: "2.6", component: etcd, flags: [peer-auto-tls], require: false,
   why: "members cannot verify a self-made certificate"}
- {id: "4.1.1", component: kubelet, files: unit, mode: "600",
   why: "it decides how the kubelet runs as root"}
- {id: "4.1.2", component: kubelet, files: unit, owner: "root:root",
   why: "it decides how the kubelet runs as root"}
- {id: "4.1.5", component: kubelet, files: kubeconfig, mode: "600",
   why: "it leads to the node's key"}
- {id: "4.1.6", component: kubelet, files: kubeconfig, owner: "root:root",
   why: "it leads to the node's key"}
- {id: "4.1.9", component: kubelet, files: config, mode: "600",
   why: "it decides who may call the kubelet"}
- {id: "4.1.10", component: kubelet, files: config, owner: "root:root",
   why: "it decides who may call the kubelet"}
- {id: "4.2.1", component: kubelet, flags: [anonymous-auth], require: false,
   why: "callers of the kubelet must say who they are"}
- {id: "4.2.2", component: kubelet, flags: [authorization-mode], require: {lacks: AlwaysAllow}, render: "Webhook",
   why: "it lets every caller run commands in every pod"}
- {id: "4.2.3", component: kubelet, flags: [client-ca-file], require: present,
   why: "the kubelet knows the API server by it"}
- {id: "4.2.6", component: kubelet, flags: [make-iptables-util-chains], require: true,
   why: "hand-kept rules drift from what pods need"}
- {id: "4.2.10", component: kubelet, flags: [rotate-certificates], require: true,
   why: "a node drops out when its certificate expires"}
- {id: "4.3.1", component: kube-proxy, flags: [metrics-bind-address], require: {loopback: true},
   why: "its metrics and configuration are served without authentication"}
