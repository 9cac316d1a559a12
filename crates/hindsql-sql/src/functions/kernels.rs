//! Scalar functions made from a plain function over arrays.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, exec_err, internal_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// For each argument, its value if it is a literal.
pub(super) type Constants<'a> = [Option<&'a ScalarValue>];
type Typer = fn(&DataType, &Constants) -> Result<DataType>;
type UnaryKernel = fn(&ArrayRef, &DataType) -> Result<ArrayRef>;
type Closure = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;
type ShapedKernel = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;

/// A function of one argument.
pub(super) fn unary(name: &'static str, returns: DataType, kernel: UnaryKernel) -> ScalarUDF {
    Function {
        name: name.into(),
        form: Form::Fixed(returns.clone(), Arc::new(move |values| kernel(&values[0], &returns))),
        signature: Signature::any(1, Volatility::Immutable),
    }
    .into()
}

/// A function whose type follows from that of its first argument, and from its constants.
pub(super) fn shaped(name: &'static str, typer: Typer, kernel: ShapedKernel) -> ScalarUDF {
    Function {
        name: name.into(),
        form: Form::Shaped(typer, kernel),
        signature: Signature::variadic_any(Volatility::Immutable),
    }
    .into()
}

/// Its argument, as a volatile value that the optimizer cannot see into.
pub(super) fn in_place(name: &'static str) -> ScalarUDF {
    let form =
        Form::Shaped(|value, _| Ok(value.clone()), |arguments, _| Ok(Arc::clone(&arguments[0])));
    Function { name: name.into(), form, signature: Signature::any(1, Volatility::Volatile) }.into()
}

/// A call of `run`. Two calls are the same if their names, types and arguments are, so the name
/// must tell whatever `run` captured.
pub(super) fn kernel(
    name: impl Into<String>,
    arguments: Vec<Expr>,
    returns: DataType,
    run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let (form, signature) =
        (Form::Fixed(returns, Arc::new(run)), Signature::variadic_any(Volatility::Immutable));
    ScalarUDF::from(Function { name: name.into(), form, signature }).call(arguments)
}

/// Fails with its argument as the message, for a row that reaches it.
pub(super) fn failing() -> ScalarUDF {
    let form = Form::Shaped(
        |_, _| Ok(DataType::Null),
        |messages, to| match messages[0].as_string_view().iter().flatten().next() {
            Some(message) => exec_err!("{message}"),
            None => Ok(new_null_array(to, messages[0].len())),
        },
    );
    Function { name: "error".into(), form, signature: Signature::any(1, Volatility::Volatile) }
        .into()
}

enum Form {
    Fixed(DataType, Arc<Closure>),
    Shaped(Typer, ShapedKernel),
}

impl fmt::Debug for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("kernel")
    }
}

/// Known by its name, and its type if that is fixed.
#[derive(Debug)]
struct Function {
    name: String,
    form: Form,
    signature: Signature,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        match (&self.form, &other.form) {
            (Form::Fixed(own, _), Form::Fixed(theirs, _)) if own != theirs => false,
            _ => self.name == other.name,
        }
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
        // DataFusion computes two calls only once if their hashes and their names are the same.
        if let Form::Fixed(returns, _) = &self.form {
            returns.hash(hasher);
        }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed by its fields", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let value = call
            .arg_fields
            .first()
            .ok_or_else(|| plan_datafusion_err!("{} needs a value", self.name))?;
        let returns = match &self.form {
            Form::Fixed(returns, _) => returns.clone(),
            Form::Shaped(typer, _) => typer(value.data_type(), call.scalar_arguments)?,
        };
        Ok(Arc::new(Field::new(&self.name, returns, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(match &self.form {
            Form::Fixed(_, run) => run(&arguments)?,
            Form::Shaped(_, kernel) => kernel(&arguments, call.return_type())?,
        }))
    }
}
