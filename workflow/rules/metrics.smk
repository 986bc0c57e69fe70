rule metrics:
    input:
        dag.inputs("metrics"),
    output:
        "results/metrics/{name}/metrics.json",
    log:
        "results/logs/metrics/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        code=code_hash("metrics"),
    shell:
        "{JOB} metrics {wildcards.name} --log {log}"
