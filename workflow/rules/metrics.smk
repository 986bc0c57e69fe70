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
        "circles-job metrics {wildcards.name} --log {log}"
