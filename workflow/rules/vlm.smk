rule attributes:
    input:
        dag.inputs("attributes"),
    output:
        temp("results/attributes/{name}/shard-{part}-of-{parts}.jsonl"),
    log:
        "results/logs/attributes/{name}-{part}-of-{parts}.log",
    conda:
        dag.environment("attributes")
    threads: dag.threads("attributes")
    resources:
        gpu=dag.gpus("attributes"),
        mem_mb=dag.memory("attributes"),
        runtime=dag.minutes("attributes"),
    params:
        version=MODEL_STAGES_VERSION,
    shell:
        "circles-job attributes {wildcards.name} --shard {wildcards.part}-of-{wildcards.parts} --log {log}"


rule captions:
    input:
        dag.inputs("captions"),
    output:
        temp("results/captions/{name}/shard-{part}-of-{parts}.jsonl"),
    log:
        "results/logs/captions/{name}-{part}-of-{parts}.log",
    conda:
        dag.environment("captions")
    threads: dag.threads("captions")
    resources:
        gpu=dag.gpus("captions"),
        mem_mb=dag.memory("captions"),
        runtime=dag.minutes("captions"),
    params:
        version=MODEL_STAGES_VERSION,
    shell:
        "circles-job captions {wildcards.name} --shard {wildcards.part}-of-{wildcards.parts} --log {log}"


rule predictions:
    input:
        dag.inputs("predictions"),
    output:
        temp("results/predictions/{name}/shard-{part}-of-{parts}.jsonl"),
    log:
        "results/logs/predictions/{name}-{part}-of-{parts}.log",
    conda:
        dag.environment("predictions")
    threads: dag.threads("predictions")
    resources:
        gpu=dag.gpus("predictions"),
        mem_mb=dag.memory("predictions"),
        runtime=dag.minutes("predictions"),
    params:
        version=MODEL_STAGES_VERSION,
    shell:
        "circles-job predictions {wildcards.name} --shard {wildcards.part}-of-{wildcards.parts} --log {log}"


rule merge:
    input:
        dag.shards,
    output:
        "results/{stage,attributes|captions|predictions}/{name}/{stage}.jsonl",
    log:
        "results/logs/{stage}/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        version=MODEL_STAGES_VERSION,
        merge=dag.merge_option,
    shell:
        "circles-job {wildcards.stage} {wildcards.name} {params.merge} --log {log}"
