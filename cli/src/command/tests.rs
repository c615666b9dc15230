use std::fs;

use super::*;

fn parse_line(line: &str, directory: &Path) -> Result<Command> {
    Command::parse(&split_words(line)?, directory)
}

fn translate(line: &str) -> Vec<String> {
    let command = parse_line(line, Path::new("/")).unwrap();
    command.flags.iter().flat_map(Flag::get_words).cloned().collect()
}

#[test]
fn every_spelling_of_an_nvcc_option_is_translated() {
    for (arguments, expected) in [
        ("-Ia -I b -I=c --include-path d --include-path=e,f", "-I a -I b -I c -I d -I e -I f"),
        ("-DA=1,B=2 -D C --define-macro=D=x -UE", "-D A=1 -D B=2 -D C -D D=x -U E"),
        (r#"'-DA=1\,2' '-DS="a,b"'"#, r#"-D A=1,2 -D S="a,b""#),
        ("-isystem=a -isystem b --pre-include c.h", "-isystem a -isystem b -include c.h"),
        ("-I@scope/a -I @scope/b", "-I@scope/a -I@scope/b"),
        ("--std c++20 -std=c++14", "-std=c++20 -std=c++14"),
        ("-Xcompiler=-fPIC,-DA -Xcompiler '-Wall -I b'", "-D A -I b"),
        (r#"'-Xcompiler="-O3 -DA"' --compiler-options -funsigned-char"#, "-D A -funsigned-char"),
        ("-rdc=true -rdc false -dc", "-fgpu-rdc -fgpu-rdc"),
        ("-ccbin -Dx -Xptxas -Dy -Xlinker=-Iz -o -Dw -G -O0 -lineinfo --threads 4", ""),
    ] {
        assert_eq!(translate(&format!("nvcc {arguments}")).join(" "), expected);
    }
}

#[test]
fn no_option_that_writes_a_file_or_loads_code_reaches_clang() {
    let line = "clang++ -MD -MF a.d -save-temps -ftime-trace -fplugin=p.so -fpass-plugin=q.so -o a.o \
                -Xclang -load -Xclang r.so -Wp,-MMD,b.d --config=c.cfg -B. -Xclang -include-pch \
                -Xclang a.pch -Xclang -include -Xclang a.h -DLIST=1,2";
    assert_eq!(translate(line), ["-D", "LIST=1,2", "-include", "a.h"]);
}

#[test]
fn the_compiler_is_found_after_launchers_and_before_shell_operators() {
    for launcher in ["", "ccache", "sccache distcc", "cmake -E env CC=/bin/clang", "cd build &&"] {
        let line = format!("{launcher} /opt/bin/nvcc -ccbin clang++ -DA,B k.cu && touch -Dstamp");
        let command = parse_line(&line, Path::new("/")).unwrap();
        assert_eq!(command.vendor_compiler.unwrap(), Path::new("/opt/bin/nvcc"));
        assert_eq!((command.flags.len(), command.inputs), (2, vec!["k.cu".to_owned()]));
    }
}

#[test]
fn architectures_come_from_every_compiler() {
    for (line, expected) in [
        ("nvcc --generate-code=arch=compute_80,code=[compute_80,sm_86]", "sm_80"),
        ("nvcc -gencode code=sm_90a,arch=compute_90a -arch sm_75", "sm_90a sm_75"),
        ("nvcc -arch=native -Xcompiler -march=x86-64", ""),
        ("hipcc --offload-arch=gfx90a:xnack+,gfx1100", "gfx90a gfx1100"),
        ("clang++ --cuda-gpu-arch=sm_70 -march=native", "sm_70"),
    ] {
        assert_eq!(parse_line(line, Path::new("/")).unwrap().devices.join(" "), expected);
    }
}

#[test]
fn the_language_depends_on_the_compiler_the_option_and_the_extension() {
    for (line, source, expected) in [
        ("nvcc", "a.cu", Some(Language::Cuda)),
        ("nvcc", "a.cpp", None),
        ("nvcc -x cu", "a.cpp", Some(Language::Cuda)),
        ("gcc -E -x c++", "a.cu", None),
        ("hipcc", "a.cpp", Some(Language::Hip)),
        ("hipcc", "a.cu", Some(Language::Hip)),
        ("amdclang++ -xhip", "a.cc", Some(Language::Hip)),
        ("clang-22", "a.cl", Some(Language::OpenCl)),
    ] {
        let command = parse_line(line, Path::new("/")).unwrap();
        assert_eq!(command.get_language(Path::new(source)), expected, "{line} {source}");
    }
}

#[test]
fn response_files_nest_and_their_errors_name_them() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in
        [("a", "\u{feff}-I\"x y\"\r\n-optf b\r\n"), ("b", "-DB"), ("loop", "@loop"), ("open", "'")]
    {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let command = parse_line("nvcc --options-file a", directory.path()).unwrap();
    assert_eq!(
        Vec::from_iter(command.flags.iter().flat_map(Flag::get_words)),
        ["-I", "x y", "-D", "B"]
    );
    for (name, cause) in
        [("loop", "includes itself"), ("open", "quotation"), ("none", "No such file")]
    {
        let error = parse_line(&format!("clang @{name}"), directory.path()).unwrap_err();
        let message = format!("{error:#}");
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}
