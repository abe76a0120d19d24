# The bridge as a sidecar: the old server listens on the pod's loopback, and the Service names only the bridge.
# Build both images from deploy/Dockerfile, and put their names here. Then:
#
#   kubectl create secret generic tally --from-file=tokens \
#     --from-literal=secret=$(openssl rand -hex 32) --from-literal=redis=redis://valkey:6379
#   kubectl apply -f deploy/kubernetes.yaml
#
# For one pod, leave out MCP_BRIDGE_CLUSTER, MCP_BRIDGE_SECRET and MCP_BRIDGE_ADVERTISE.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tally
spec:
  replicas: 2
  selector:
    matchLabels: { app: tally }
  template:
    metadata:
      labels: { app: tally }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named mcp-bridge would set MCP_BRIDGE_PORT
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      # As a restarting init container, the server starts before the bridge and stops after its drain.
      initContainers:
        - name: server
          image: old-server
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [streamable-http]
          env:
            - { name: PORT, value: "3001" }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: bridge
          image: mcp-bridge
          imagePullPolicy: IfNotPresent
          args: ["http://127.0.0.1:3001/mcp"]
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: MCP_BRIDGE_ADVERTISE, value: "http://$(POD_IP):8000" }
            - { name: MCP_BRIDGE_CLUSTER, valueFrom: { secretKeyRef: { name: tally, key: redis } } }
            - { name: MCP_BRIDGE_SECRET, valueFrom: { secretKeyRef: { name: tally, key: secret } } }
            - { name: MCP_BRIDGE_AUTH_TOKENS, value: /run/secrets/bridge/tokens }
            - { name: MCP_BRIDGE_ALLOW_HOST, value: "tally,tally.default.svc.cluster.local" }
            - { name: MCP_BRIDGE_ADMIN_PORT, value: "9090" }
          ports:
            - { name: mcp, containerPort: 8000 }
            - { name: metrics, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: mcp }
          readinessProbe:
            httpGet: { path: /readyz, port: mcp }
            periodSeconds: 2
          lifecycle:
            preStop: # while the Service stops sending requests here
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          volumeMounts:
            - { name: tokens, mountPath: /run/secrets/bridge, readOnly: true }
          securityContext: *confined
      volumes:
        - name: tokens
          secret:
            secretName: tally
            items: [{ key: tokens, path: tokens }]
---
apiVersion: v1
kind: Service
metadata:
  name: tally
spec:
  selector: { app: tally }
  ports:
    - { name: mcp, port: 80, targetPort: mcp }
