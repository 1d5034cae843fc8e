{{- if and (include "netsteady.enabled" .) (eq .Values.tls.source "certManager") }}
{{- if not .Values.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "netsteady.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "netsteady.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: netsteady-ca
  secretName: netsteady-ca
  duration: 87600h
  {{- /* With the same key, certificates from before and after a renewal of the CA trust each other. */}}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: netsteady-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "netsteady.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: netsteady-ca}
{{- end }}
{{- range $holder, $names := include "netsteady.holders" . | fromJson }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "netsteady.metadata" (list $ $holder) | nindent 2 }}
spec:
  commonName: {{ first $names }}
  secretName: {{ first $names }}
  dnsNames: {{ toJson $names }}
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ $.Values.tls.issuerRef | default (dict "name" "netsteady-ca") | toJson }}
{{- end }}
{{- end }}
