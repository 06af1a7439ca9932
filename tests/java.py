"""Building and running the programs of programs/java."""
import functools

from harness import PROGRAMS, SHARED, run


@functools.cache
def planted_jar():
    classes, jar = SHARED / "java-classes", SHARED / "planted.jar"
    quickly = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-J-XX:-UsePerfData"]
    run("javac", *quickly, "--release", 11, "-d", classes, *(PROGRAMS / "java").glob("*.java"))
    run("jar", *quickly, "cf", jar, "-C", classes, ".")
    return jar


def java_command(java, program, *arguments, flags=()):
    return [
        java,
        "-XX:-UsePerfData",
        *flags,
        "-cp",
        planted_jar(),
        f"planted.{program}",
        *arguments,
    ]


@functools.cache
def major_version(java):
    return int(run(java, "--full-version").stdout.split()[1].split("+")[0].split(".")[0])
