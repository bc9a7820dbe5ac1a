// A type error hides the other errors of its function, so each kind of error has functions of its own.
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;

use kerngraph::*;

fn work_that_is_not_vouched_for(g: &mut Graph, d: &Device, s: &Stream, k: &Kernel, i: &Imported) {
    let raw = std::ptr::null_mut();
    g.launch(k, Shape::single(), ()); //~ E0133
    g.capture("c", (), |_, ()| ()); //~ E0133
    g.capture_with("c", CaptureOptions::default(), (), |_, ()| ()); //~ E0133
    g.import("i", i); //~ E0133
    d.launch(s, k, Shape::single(), ()); //~ E0133
    d.import(raw, CaptureOptions::default()); //~ E0133
    d.adopt(raw, CaptureOptions::default()); //~ E0133
    d.borrow_stream(raw); //~ E0133
    d.borrow_kernel("k", raw); //~ E0133
    d.borrow_buffer::<u8>(std::ptr::null_mut(), 0, ()); //~ E0133
}

fn device_pointers_read_on_the_host(g: &mut Graph, x: &Buffer<u32>) {
    let closure = |_: &Stream, x: *const [u32]| drop((*x)[0]); //~ E0133
    unsafe { g.capture("c", read(x), closure) };
}

unsafe fn arguments_that_declare_nothing(g: &mut Graph, k: &Kernel, x: &Buffer<f32>, n: Size) {
    g.launch(k, Shape::single(), (x.clone(), 1)); //~ E0277
    g.launch(k, Shape::single(), (std::ptr::null::<f32>(), 1)); //~ E0277
    g.launch(k, Shape::single(), (read(x), n)); //~ E0277
    g.launch(k, Shape::single(), (read(x), true)); //~ E0277
    g.host("h", x.clone(), |_| ()); //~ E0277
}

fn elements_that_are_not_plain_data(g: &mut Graph, d: &Device, x: &Buffer<u8>) {
    d.zeros::<bool>(1); //~ E0277
    d.zeros::<&'static u8>(1); //~ E0277
    d.zeros::<(u8, u32)>(1); //~ E0277
    d.upload(&[String::new()]); //~ E0277
    g.temp::<char>("t", 1); //~ E0277
    x.cast::<bool>(); //~ E0277
    Arg::value(vec![1_u8]); //~ E0277
    g.param::<[u8; 4]>("p", None); //~ E0277
}

#[derive(Clone, Copy)]
struct Mine(u32);
impl Element for Mine {} //~ E0200
impl Args for Mine { fn into_args(self) -> Vec<Arg> { Vec::new() } } //~ E0277
impl Integer for Mine {} //~ E0277

fn mixed_element_types(g: &mut Graph, e: &mut Executable, x: &Buffer<f32>, y: &Buffer<u32>) {
    let (slot, p) = (g.slot::<f32>("s", 1), g.param("p", 1_u32));
    g.copy(x, y); //~ E0277
    g.fill(x, 1.0_f64); //~ E0277
    g.fill(x, p); //~ E0277
    x.gt(p); //~ E0277
    x.upload(&[1_u32]); //~ E0308
    slot.bind(y); //~ E0277
    p.bind(1.0_f32); //~ E0277
    e.bind(&slot, y); //~ E0277
    e.set(p, 1.0); //~ E0308
    Loop::times(2).rotate::<f32>(&[x, y]); //~ E0308
    Loop::times(2).count_into(y); //~ E0277
    g.emit("e", x, |_: &[u32]| ()); //~ E0631
}

fn floats_where_integers_decide(g: &mut Graph, x: &Buffer<f32>, p: Param<f32>) {
    g.if_(x, |_| ()); //~ E0277
    g.switch(x, 2, |_, _| ()); //~ E0277
    g.repeat(p, |_| ()); //~ E0277
    Shape::linear(p); //~ E0277
}

fn host_values_where_the_device_decides(g: &mut Graph, x: &Buffer<u32>) {
    g.if_(true, |_| ()); //~ E0277
    if x.at(0).gt(1) {} //~ E0308
    Condition::host("c", read(x), |x| x[0]); //~ E0277
}

fn memory_that_the_host_cannot_have(g: &mut Graph, e: &mut Executable, x: &Buffer<u32>) {
    g.temp::<u32>("t", 1).download(); //~ E0599
    g.slot::<u32>("s", 1).download(); //~ E0599
    e.bind(x, x); //~ E0308
}

fn writing_what_is_declared_as_read(g: &mut Graph, x: &Buffer<u32>) {
    g.host("h", read(x), |x| x[0] = 1); //~ E0594
    g.emit("e", x, |x| x[0] = 1); //~ E0594
    unsafe { g.capture("c", read(x), |_, x| (*x)[0] = 1) }; //~ E0594
}

fn slices_that_outlive_their_step(g: &mut Graph, x: &Buffer<u32>) {
    static KEPT: Mutex<&[u32]> = Mutex::new(&[]);
    static STREAM: Mutex<Option<&Stream>> = Mutex::new(None);
    g.host("h", read(x), |x| *KEPT.lock().unwrap() = x); //~ E0521
    g.emit("e", x, |x| *KEPT.lock().unwrap() = x); //~ E0521
    unsafe { g.capture("c", (), |s, ()| *STREAM.lock().unwrap() = Some(s)) }; //~ E0521
}

fn closures_that_borrow_or_count(g: &mut Graph, x: &Buffer<u32>) {
    let (local, mut calls) = (1, 0);
    g.host("h", write(x), |x| x[0] = local); //~ E0373
    g.host("h", (), move |()| calls += 1); //~ E0594
}

fn closures_that_cannot_change_threads(g: &mut Graph, x: &Buffer<u32>, rc: Rc<u32>, cell: Cell<u32>) {
    g.host("h", write(x), move |x| x[0] = *rc); //~ E0277
    g.emit("e", x, move |x| cell.set(x[0])); //~ E0277
}

fn handles_that_cannot_change_threads() {
    CaptureOptions::default().keep(Rc::new(1)); //~ E0277
}

fn running_or_changing_what_is_shared(e: &Executable, s: &Stream, p: Param<u32>) {
    e.run(); //~ E0596
    e.launch(s); //~ E0596
    e.set(p, 1); //~ E0596
}

fn two_owners_of_an_executable(e: Executable, run: Run) {
    e.clone(); //~ E0599
    run.clone(); //~ E0599
}

fn a_plan_that_a_run_may_replace(e: &mut Executable) {
    let plan = e.plan();
    e.run(); //~ E0502
    plan.dot();
}

fn using_what_was_given_up(mut e: Executable, run: Run, download: Download<u8>) {
    e.export();
    e.run(); //~ E0382
    run.wait();
    run.poll(); //~ E0382
    download.wait();
    download.wait(); //~ E0382
}

fn steps_that_go_to_the_wrong_place(outer: &mut Graph, x: &Buffer<u32>) {
    let step = outer.fill(x, 0);
    outer.fill(x, 1); //~ E0499
    step.label("late");
}

fn a_graph_that_calls_itself(g: &mut Graph) {
    g.call(g, []); //~ E0502
}

fn forging() {
    Placed { address: 0, bytes: 0 }; //~ E0639
}

fn what_may_change_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(Device, Buffer<u8>, Module, Kernel, Stream, Graph, Canceller, Error)>();
    sent::<(Executable, Run, Download<u8>)>();
    shared::<Executable>(); //~ E0277
}
