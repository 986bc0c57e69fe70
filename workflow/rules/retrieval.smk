rule retrieval:
    input:
        dag.inputs("retrieval"),
    output:
        "results/retrieval/{name}/retrieval.jsonl",
    log:
        "results/logs/retrieval/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        code=code_hash("retrieval"),
    shell:
        "circles-job retrieval {wildcards.name} --log {log}"


rule baselines:
    input:
        dag.inputs("baselines"),
    output:
        "results/baselines/{name}/predictions.jsonl",
    log:
        "results/logs/baselines/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=dag.memory("baselines"),
        runtime=dag.minutes("baselines"),
    params:
        code=code_hash("baselines"),
    shell:
        "circles-job baselines {wildcards.name} --log {log}"
