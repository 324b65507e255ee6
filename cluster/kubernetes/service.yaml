# Gives each pod the DNS name JOB-INDEX.adscope as soon as it has an IP address.
apiVersion: v1
kind: Service
metadata:
  name: adscope
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: adscope
  ports:
    - {name: peers, port: 2101}
    - {name: metrics, port: 9464}
---
# Restricts the peer port to the job's pods, in addition to the authentication by the shared secret.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: adscope
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: adscope
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: adscope
      ports:
        - port: 2101
    - ports:
        - port: 9464
