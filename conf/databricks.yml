# A Databricks bundle: a weekly audit as a serverless wheel task.
# Edit weekly.yaml, then run `databricks bundle deploy` in this folder.
bundle:
  name: repeval

artifacts:
  repeval:
    type: whl
    build: python3 -m pip wheel --no-deps --wheel-dir dist ..
    path: .

resources:
  jobs:
    weekly_audit:
      name: Weekly embedding audit
      schedule:
        quartz_cron_expression: 0 0 6 ? * MON
        timezone_id: UTC
      tasks:
        - task_key: audit
          environment_key: repeval
          # Otherwise serverless compute would retry a failed check.
          disable_auto_optimization: true
          python_wheel_task:
            package_name: repeval_spark
            entry_point: repeval
            parameters:
              - audit
              - --config
              - ${workspace.file_path}/weekly.yaml
              - --run-id
              - "{{job.run_id}}"
      environments:
        - environment_key: repeval
          spec:
            environment_version: "4"
            dependencies:
              - dist/*.whl

targets:
  default:
    default: true
