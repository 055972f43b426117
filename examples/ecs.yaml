# Makes an ECS cluster, joins a Bottlerocket instance, runs two tasks, and removes it all.
# This costs money. It needs aws, and the Secret `aws` (docs/built-in-agents.md). Without the
# `secrets` lines, it uses your own credentials.
#
#   ami=$(aws ssm get-parameter --region us-east-1 --query Parameter.Value --output text \
#     --name /aws/service/bottlerocket/aws-ecs-2/x86_64/latest/image_id)
#   testrig run examples/ecs.yaml --secrets-dir secrets --param ami=$ami
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: cluster}
spec:
  agent:
    uses: aws-ecs
    image: localhost/testrig-tools:dev # used only on Kubernetes
    secrets: {awsCredentials: aws}
    configuration: {region: us-east-1}
---
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: instances}
spec:
  agent:
    uses: aws-ec2
    image: localhost/testrig-tools:dev
    secrets: {awsCredentials: aws}
    configuration:
      nodeAmi: ${params.ami}
      instanceCount: 1
      instanceTypes: [m5.large]
      region: ${cluster.region}
      subnetIds: ${cluster.publicSubnetIds}
      instanceProfileArn: ${cluster.iamInstanceProfileArn}
      clusterType: ecs
      clusterName: ${cluster.clusterName}
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: runs-tasks}
spec:
  resources: [instances]
  agent:
    uses: ecs-task
    image: localhost/testrig-tools:dev
    secrets: {awsCredentials: aws}
    timeout: 20m
    configuration:
      clusterName: ${cluster.clusterName}
      region: ${cluster.region}
      taskCount: 2
