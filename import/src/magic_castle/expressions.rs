//! Evaluates as much of Terraform's language as a cluster's description needs.
//!
//! `hcl::eval` has no bound on its work, and its functions cannot be told where files are.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use hcl::{
    Expression, ObjectKey, Template,
    expr::{BinaryOp, BinaryOperator, FuncCall, Operation, Traversal, TraversalOperator, UnaryOperator},
    template::Element,
};
use serde_json::{Map, Value};

use crate::{
    input::Input,
    limits::{MAX_DEPTH, weight},
};

const MAX_WORK: usize = 1_000_000;

pub enum Fault {
    /// Only Terraform could say. The import goes on without the value.
    Unknown(String),
    /// Terraform would fail here too, which `try` catches.
    Error(String),
    Limit(String),
}

type Evaluated = Result<Value, Fault>;

pub struct Evaluator<'a> {
    /// By `var.NAME` and `local.NAME`.
    named: &'a HashMap<String, Expression>,
    directory: &'a Path,
    input: &'a mut Input,
    depth: usize,
    work: usize,
    is_trying: bool,
    /// Why parts of a value were left null.
    pub unknowns: Vec<String>,
}

fn unknown(why: impl Into<String>) -> Fault {
    Fault::Unknown(why.into())
}

impl<'a> Evaluator<'a> {
    pub fn new(named: &'a HashMap<String, Expression>, directory: &'a Path, input: &'a mut Input) -> Self {
        Self { named, directory, input, depth: 0, work: 0, is_trying: false, unknowns: Vec::new() }
    }

    pub fn value_or_null(&mut self, expression: &Expression) -> Evaluated {
        self.value(expression).or_else(|fault| {
            let why = match fault {
                Fault::Unknown(why) => why,
                Fault::Error(why) if !self.is_trying => why,
                _ => return Err(fault),
            };
            self.unknowns.push(why);
            Ok(Value::Null)
        })
    }

    fn value(&mut self, expression: &Expression) -> Evaluated {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::Limit(format!("refers to itself, or is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let value = self.unmetered(expression);
        self.depth -= 1;
        self.work += value.as_ref().map_or(1, weight);
        if self.work > MAX_WORK { Err(Fault::Limit(format!("takes more than {MAX_WORK} steps"))) } else { value }
    }

    fn unmetered(&mut self, expression: &Expression) -> Evaluated {
        match expression {
            Expression::Null => Ok(Value::Null),
            Expression::Bool(flag) => Ok((*flag).into()),
            Expression::Number(number) => Ok(number.as_i64().map_or_else(|| number.as_f64().into(), Value::from)),
            Expression::String(text) => Ok(text.as_str().into()),
            Expression::Array(items) => items.iter().map(|item| self.value_or_null(item)).collect(),
            Expression::Object(entries) => {
                entries.iter().map(|(key, value)| Ok((self.key(key)?, self.value_or_null(value)?))).collect()
            }
            Expression::TemplateExpr(template) => {
                self.work += template.to_string().len() / 4;
                self.template(&Template::from_expr(template).map_err(|_| unknown("its template cannot be read"))?)
            }
            Expression::Parenthesis(inner) => self.value(inner),
            Expression::Traversal(traversal) => self.traversal(traversal),
            Expression::FuncCall(call) => self.call(call),
            Expression::Conditional(choice) => match self.value(&choice.cond_expr)? {
                Value::Bool(holds) => self.value(if holds { &choice.true_expr } else { &choice.false_expr }),
                _ => Err(unknown("a condition is neither true nor false")),
            },
            Expression::Operation(operation) => match &**operation {
                Operation::Binary(operation) => self.binary(operation),
                Operation::Unary(operation) => match (operation.operator, self.value(&operation.expr)?) {
                    (UnaryOperator::Not, Value::Bool(flag)) => Ok((!flag).into()),
                    _ => Err(unknown("Muster does not evaluate this operator")),
                },
            },
            Expression::Variable(name) => Err(unknown(format!("only Terraform knows `{}`", name.as_str()))),
            _ => Err(unknown("Muster does not evaluate `for`")),
        }
    }

    fn key(&mut self, key: &ObjectKey) -> Result<String, Fault> {
        match key {
            ObjectKey::Expression(key) => text(&self.value(key)?),
            name => Ok(name.to_string()),
        }
    }

    fn template(&mut self, template: &Template) -> Evaluated {
        if let [Element::Interpolation(only)] = template.elements() {
            return self.value(&only.expr);
        }
        let parts = template.elements().iter().map(|element| match element {
            Element::Literal(literal) => Ok(literal.clone()),
            Element::Interpolation(part) => text(&self.value(&part.expr)?),
            Element::Directive(_) => Err(unknown("Muster does not evaluate `%{ }`")),
        });
        parts.collect::<Result<String, _>>().map(Value::from)
    }

    fn traversal(&mut self, traversal: &Traversal) -> Evaluated {
        let unknown_before = self.unknowns.len();
        let (mut value, steps) = match (&traversal.expr, &traversal.operators[..]) {
            (Expression::Variable(scope), [TraversalOperator::GetAttr(name), steps @ ..]) => {
                let (name, named) = (format!("{}.{name}", scope.as_str()), self.named);
                match named.get(&name) {
                    Some(expression) => (self.value(expression)?, steps),
                    None if scope.as_str() == "path" => (".".into(), steps),
                    None => return Err(unknown(format!("only Terraform knows `{name}`"))),
                }
            }
            (start, steps) => (self.value(start)?, steps),
        };
        // A part that could not be evaluated stands as null, and may well have had the key.
        let missing = if self.unknowns.len() > unknown_before { Fault::Unknown } else { Fault::Error };
        for step in steps {
            let key = match step {
                TraversalOperator::GetAttr(name) => name.to_string(),
                TraversalOperator::Index(index) => text(&self.value(index)?)?,
                TraversalOperator::LegacyIndex(index) => index.to_string(),
                _ => return Err(unknown("Muster does not evaluate `[*]`")),
            };
            let part = match &mut value {
                Value::Array(items) => key.parse().ok().and_then(|index: usize| items.get_mut(index)),
                other => other.get_mut(&key),
            };
            value = part.ok_or_else(|| missing(format!("there is no `{key}`")))?.take();
        }
        Ok(value)
    }

    fn binary(&mut self, operation: &BinaryOp) -> Evaluated {
        let (left, right) = (self.value(&operation.lhs_expr)?, self.value(&operation.rhs_expr)?);
        let (numbers, flags) = (left.as_i64().zip(right.as_i64()), left.as_bool().zip(right.as_bool()));
        let value = match (operation.operator, numbers) {
            _ if left.is_null() && right.is_null() => None,
            (BinaryOperator::Eq, _) => Some((left == right).into()),
            (BinaryOperator::NotEq, _) => Some((left != right).into()),
            (BinaryOperator::And, _) => flags.map(|(a, b)| (a && b).into()),
            (BinaryOperator::Or, _) => flags.map(|(a, b)| (a || b).into()),
            (BinaryOperator::Less, Some((a, b))) => Some((a < b).into()),
            (BinaryOperator::LessEq, Some((a, b))) => Some((a <= b).into()),
            (BinaryOperator::Greater, Some((a, b))) => Some((a > b).into()),
            (BinaryOperator::GreaterEq, Some((a, b))) => Some((a >= b).into()),
            (BinaryOperator::Plus, Some((a, b))) => a.checked_add(b).map(Value::from),
            (BinaryOperator::Minus, Some((a, b))) => a.checked_sub(b).map(Value::from),
            (BinaryOperator::Mul, Some((a, b))) => a.checked_mul(b).map(Value::from),
            (BinaryOperator::Div, Some((a, b))) if a.checked_rem(b) == Some(0) => Some((a / b).into()),
            (BinaryOperator::Mod, Some((a, b))) => a.checked_rem(b).map(Value::from),
            _ => None,
        };
        value.ok_or_else(|| unknown(format!("Muster does not evaluate `{}` on such values", operation.operator)))
    }

    fn call(&mut self, call: &FuncCall) -> Evaluated {
        let name = call.name.name.as_str();
        let unsupported = || unknown(format!("Muster does not evaluate this call of `{name}`"));
        if let ("try" | "can", false) = (name, call.expand_final) {
            let first = self.first_that_works(&call.args)?;
            return if name == "can" {
                Ok(first.is_some().into())
            } else {
                first.ok_or_else(|| Fault::Error("every argument of `try` fails".into()))
            };
        }
        let arguments = call.args.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>, _>>()?;
        match (name, &arguments[..]) {
            _ if call.expand_final => Err(unsupported()),
            ("file", [Value::String(path)]) => self.file(path),
            ("pathexpand" | "sensitive" | "tolist" | "tomap" | "toset" | "tonumber" | "tostring", [only]) => {
                Ok(only.clone())
            }
            ("lookup", [Value::Object(map), Value::String(key), fallback]) => {
                Ok(map.get(key).unwrap_or(fallback).clone())
            }
            ("lower", [Value::String(text)]) => Ok(text.to_lowercase().into()),
            ("trimspace", [Value::String(text)]) => Ok(text.trim().into()),
            ("chomp", [Value::String(text)]) => Ok(text.trim_end_matches('\n').into()),
            ("split", [Value::String(at), Value::String(text)]) if !at.is_empty() && text.len() < MAX_WORK => {
                Ok(text.split(at.as_str()).collect())
            }
            ("compact", [Value::Array(items)]) => Ok(items.iter().filter(|item| **item != "").cloned().collect()),
            ("concat", lists) if lists.iter().all(Value::is_array) => {
                Ok(lists.iter().filter_map(Value::as_array).flatten().cloned().collect())
            }
            ("merge", maps) if maps.iter().all(Value::is_object) => {
                Ok(Map::from_iter(maps.iter().filter_map(Value::as_object).flat_map(Map::clone)).into())
            }
            _ => Err(unsupported()),
        }
    }

    /// What only Terraform knows is no failure, so it never gives way to a later argument.
    fn first_that_works(&mut self, arguments: &[Expression]) -> Result<Option<Value>, Fault> {
        for argument in arguments {
            let (was_trying, unknown_before) = (std::mem::replace(&mut self.is_trying, true), self.unknowns.len());
            let value = self.value(argument);
            self.is_trying = was_trying;
            match value {
                Err(Fault::Error(_)) => self.unknowns.truncate(unknown_before),
                value => return value.map(Some),
            }
        }
        Ok(None)
    }

    fn file(&mut self, name: &str) -> Evaluated {
        const STEPS_FOR_A_FILE: usize = 100;
        self.work += STEPS_FOR_A_FILE;
        let at_home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let path: PathBuf = at_home.unwrap_or_else(|| self.directory.join(name));
        if !path.is_file() {
            return Err(Fault::Error(format!("the file {name} cannot be read")));
        }
        let file = self.input.read(&path).map_err(|_| unknown(format!("the file {name} cannot be read")))?;
        Ok(file.text.into())
    }
}

fn text(value: &Value) -> Result<String, Fault> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(unknown("a value that must be text is not")),
    }
}
