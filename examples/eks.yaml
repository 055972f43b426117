# Makes an EKS cluster, joins two Bottlerocket nodes, runs Sonobuoy, and removes it all.
# This costs money. It needs aws, eksctl and sonobuoy, and the Secret `aws`
# (docs/built-in-agents.md). Without the `secrets` lines, it uses your own credentials.
#
#   ami=$(aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
#     --name /aws/service/bottlerocket/aws-k8s-1.34/x86_64/latest/image_id)
#   testrig run examples/eks.yaml --secrets-dir secrets --param ami=$ami
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec:
  agent:
    uses: aws-eks
    image: localhost/testrig-tools:dev # used only on Kubernetes
    secrets: {awsCredentials: aws}
    configuration: {region: us-west-2, version: "1.34"}
---
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: nodes}
spec:
  agent:
    uses: aws-ec2
    image: localhost/testrig-tools:dev
    secrets: {awsCredentials: aws}
    configuration:
      nodeAmi: ${params.ami}
      instanceCount: 2
      instanceTypes: [m5.large, m6i.large]
      region: ${cluster.region}
      subnetIds: ${cluster.publicSubnetIds}
      securityGroups: ${cluster.securityGroups}
      instanceProfileArn: ${cluster.iamInstanceProfileArn}
      clusterType: eks
      clusterName: ${cluster.clusterName}
      endpoint: ${cluster.endpoint}
      certificate: ${cluster.certificate}
      clusterDnsIp: ${cluster.clusterDnsIp}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: quick}
spec:
  resources: [nodes]
  retries: 1
  agent:
    uses: sonobuoy
    image: localhost/testrig-tools:dev
    secrets: {awsCredentials: aws}
    timeout: 30m
    configuration:
      kubeconfigBase64: ${cluster.encodedKubeconfig}
      region: ${cluster.region}
      mode: quick
