rule retrieval:
    """Choose each query's examples: its nearest neighbours, and the images that match its captions."""
    input:
        dag.stage("retrieval").inputs,
    output:
        "results/retrieval/{name}/retrieval.jsonl",
    log:
        "results/logs/retrieval/{name}.log",
    localrule: True
    conda:
        dag.environment()
    params:
        circles=dag.command,
    shell:
        "{params.circles} retrieval {wildcards.name} --log {log:q}"


rule retrieval_from_file:
    """Read each query's examples from a file of your own."""
    input:
        dag.stage("listed").inputs,
    output:
        "results/listed/{name}/retrieval.jsonl",
    log:
        "results/logs/listed/{name}.log",
    localrule: True
    conda:
        dag.environment()
    params:
        circles=dag.command,
    shell:
        "{params.circles} listed {wildcards.name} --log {log:q}"


rule learners:
    """Answer from the chosen examples with two simple learners, which stand in for the VLM."""
    input:
        dag.stage("learners").inputs,
    output:
        "results/learners/{name}/learners.jsonl",
    log:
        "results/logs/learners/{name}.log",
    localrule: True
    conda:
        dag.environment()
    params:
        circles=dag.command,
    shell:
        "{params.circles} learners {wildcards.name} --log {log:q}"


rule baselines:
    """Answer with a classifier, which needs no VLM."""
    input:
        dag.stage("baselines").inputs,
    output:
        "results/baselines/{name}/predictions.jsonl",
    log:
        "results/logs/baselines/{name}.log",
    conda:
        dag.environment()
    resources:
        mem_mb=dag.stage("baselines").memory,
        runtime=dag.stage("baselines").minutes,
    params:
        circles=dag.command,
    shell:
        "{params.circles} baselines {wildcards.name} --log {log:q}"
