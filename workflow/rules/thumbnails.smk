rule thumbnails:
    input:
        dag.inputs("thumbnails"),
    output:
        "results/thumbnails/{name}/thumbnails.json",
    log:
        "results/logs/thumbnails/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        code=code_hash("thumbnails"),
    shell:
        "circles-job thumbnails {wildcards.name} --log {log}"
