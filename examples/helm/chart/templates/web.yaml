apiVersion: v1
kind: ConfigMap
metadata:
  name: page
data:
  index.html: {{ .Values.greeting | quote }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
---
# Deleting the namespace would leave this behind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  serviceAccountName: web
  terminationGracePeriodSeconds: 0
  containers:
    - name: web
      image: {{ .Values.image | quote }}
      command: [sh, -c, {{ .Values.start | quote }}]
      readinessProbe:
        tcpSocket: {port: 8080}
        periodSeconds: 1
      volumeMounts: [{name: page, mountPath: /page}]
  volumes: [{name: page, configMap: {name: page}}]
